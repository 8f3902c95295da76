"""Streaming a Hub data set into parquet files, a folder a split, with its audio as undecoded bytes."""

import sys
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.utils.file_utils import xopen
from huggingface_hub import HfApi
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError
from tqdm import tqdm

from snaketune.config.data import HUB_PREFIX, Source
from snaketune.data.readers.columns import split_in_name
from snaketune.utils.console import log
from snaketune.utils.errors import UserError

_AUDIO = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def store_data_set(source: Source, folder: Path, max_rows: int | None, seed: int) -> dict[str, Any]:
    name = source.path.removeprefix(HUB_PREFIX).rstrip("/")
    log.info("downloading %s", source.path)
    # Each would call a further host, for a download counter and for a schema that the files hold anyway.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    # `datasets` asks for FFmpeg even to pass a file on as it is, which is all that is wanted here.
    datasets.Audio.encode_example = datasets.Audio.decode_example = _pass_on
    try:
        api = HfApi()
        revision = api.dataset_info(name, revision=source.revision).sha
        api.auth_check(name, repo_type="dataset")
        streams = datasets.load_dataset(name, source.config, revision=revision, streaming=True)
        cut = store_splits(streams, source.split, folder, max_rows, seed)
    except UserError:
        raise
    except Exception as error:  # the Hub client, its HTTP library and `datasets` share no base class
        raise UserError(f"{source.path} {_explain(error)}") from error
    return {"path": ".", "revision": revision, "cut": cut}


def store_splits(streams: Any, only: str | None, folder: Path, max_rows: int | None, seed: int) -> bool:
    """Tells whether `max_rows` left rows out."""
    if only and only not in streams:
        raise UserError(f"The data set has no split {only}. Its splits are {', '.join(streams)}.")
    # Splits such as `invalidated` or `unsupervised` are not for training unless they are asked for.
    names = [only] if only else [name for name in streams if split_in_name(name)] or list(streams)
    cut = False
    for name in names:
        stream = streams[name]
        audio = [key for key, kind in (stream.features or {}).items() if isinstance(kind, datasets.Audio)]
        if max_rows:
            stream = stream.shuffle(seed=seed, buffer_size=1, max_buffer_input_shards=1)
        cut |= _store(stream, audio, folder / name / "rows.parquet", max_rows)
    return cut


def _store(stream: Any, audio: list[str], path: Path, max_rows: int | None) -> bool:
    writer, count = None, 0
    with tqdm(total=max_rows, unit=" rows", file=sys.stdout, disable=None, leave=False) as bar:
        for table in stream.with_format("arrow").iter(min(100 if audio else 10_000, max_rows or 10_000)):
            table = table.slice(0, max_rows - count) if max_rows else table
            for name in audio:
                clips = pa.array(map(_with_bytes, table[name].to_pylist()), _AUDIO)
                table = table.set_column(table.column_names.index(name), name, clips)
            path.parent.mkdir(exist_ok=True)
            writer = writer or pq.ParquetWriter(path, table.schema)
            writer.write_table(table.cast(writer.schema))
            count += len(table)
            bar.update(len(table))
            if count == max_rows:
                break
    if writer:
        writer.close()
    return count == max_rows


def _pass_on(_: object, clip: Any, **__: object) -> dict[str, Any]:
    if isinstance(clip, str | bytes):
        clip = {"path" if isinstance(clip, str) else "bytes": clip}
    return {"bytes": clip.get("bytes"), "path": clip.get("path")}


def _with_bytes(clip: dict[str, Any] | None) -> dict[str, Any] | None:
    if not clip or clip["bytes"] or not clip["path"]:
        return clip
    with xopen(clip["path"], "rb") as file:
        return {"bytes": file.read(), "path": clip["path"].split("::")[0].rsplit("/", 1)[-1]}


def _explain(error: Exception) -> str:
    if isinstance(error, GatedRepoError):
        return "is gated. Accept its terms on its Hub page, then run `hf auth login` or set HF_TOKEN."
    if isinstance(error, RevisionNotFoundError):
        return "has no such revision. Give one of its branches, tags or commits."
    if isinstance(error, RepositoryNotFoundError):
        return "does not exist, or is private. Check the name; for a private one run `hf auth login`."
    if "scripts are no longer supported" in str(error):
        return (
            "has only a loading script, which is never run. Try `revision: refs/convert/parquet`, "
            "or download its files and give their folder."
        )
    if "Config name is missing" in str(error) or "BuilderConfig" in str(error):
        return f"needs one of its configs, as in source: {{path: ..., config: NAME}}. {error}"
    return f"could not be read: {type(error).__name__}: {error}"
