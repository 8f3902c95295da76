"""Bringing a pretrained checkpoint into the project, at a recorded revision."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from snaketune.config.tasks import base_language
from snaketune.utils.console import log
from snaketune.utils.digests import digest_files, files_in
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, read_json, write_json
from snaketune.utils.weight_files import require_whole_weights
from snaketune.workflow import cache
from snaketune.workflow.adapter_folder import base_of, checkpoint_files, is_adapter
from snaketune.workflow.model_commits import commit_in_use
from snaketune.workflow.params import DownloadModelParams
from snaketune.workflow.paths import RESULTS, PointPaths
from snaketune.workflow.scored_model import share_as_trained

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.codes", "*.tiktoken", "*.jinja"]
_SAFETENSORS, _PICKLES = "model*.safetensors", "pytorch_model*.bin"
_OTHER_FRAMEWORKS = ["*/*", "*fp32*", "flax_*", "tf_*"]


class HubUnreachableError(UserError):
    """The Hub did not answer, so it may well have the model."""


def fetch_model(params: DownloadModelParams) -> None:
    record: dict[str, Any] = {
        "format": 1,
        "pretrained": params.pretrained,
        "asked_revision": params.revision,
        "revision": None,
        "folder": None,
        "digest": None,
    }
    if params.pretrained:
        folder = Path(params.pretrained).expanduser()
        if folder.is_dir():
            given, folder = folder, _as_trained(folder) if params.is_trained_here else folder
            files = checkpoint_files(folder)
            if is_adapter(folder):
                folder = _merged(folder, base_of(given), digest_files(files), params.trust_remote_code)
                files = files_in(folder)
        else:
            revision = commit_in_use(params.pretrained, params.revision)
            folder, record["revision"] = _from_hub(
                params.pretrained, revision, params.trust_remote_code, params.languages
            )
            files = _model_files(folder, params.trust_remote_code)
        _require_config(params.pretrained, folder)
        require_whole_weights(folder)
        record |= {"folder": str(folder), "digest": digest_files(files)}
    write_json(params.paths.download("model"), record)


def _as_trained(model: Path) -> Path:
    point = PointPaths(RESULTS / model.resolve().parent.relative_to(RESULTS.resolve()))
    weights = read_json(point.published.run)["weights_hash"]
    return cache.cached_folder("models/trained", weights, lambda folder: share_as_trained(point, folder))


def config_files(name: str, revision: str | None) -> Path:
    """A folder with the checkpoint's `config.json` and `generation_config.json`, if not with its weights."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        with _explaining_the_hub(name, revision):
            folder = _snapshot(name, revision, ["config.json", "generation_config.json"])
    elif is_adapter(folder):
        folder = base_of(folder)
    _require_config(name, folder)
    return folder


def _require_config(name: str, folder: Path) -> None:
    if not (folder / "config.json").exists():
        raise UserError(f"model.pretrained: {name} has no config.json, so it is no transformers model.")


@contextmanager
def _explaining_the_hub(name: str, revision: str | None, given_as: str = "model.pretrained") -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RevisionNotFoundError

    try:
        yield
    except GatedRepoError as error:
        raise UserError(f"{name} is gated. Accept its terms on huggingface.co, then run `hf auth login`.") from error
    except RevisionNotFoundError as error:
        raise UserError(f"model.revision: {name} has no revision {revision}.") from error
    except (OSError, ValueError) as error:
        answers = [each.response for each in (error, error.__cause__) if isinstance(each, HfHubHTTPError)]
        if any(answer.status_code in (401, 403, 404) for answer in answers):
            raise UserError(
                f"{given_as}: {name} is no folder, and the Hub has no such model that you may read. Check the "
                "spelling; for a private one, run `hf auth login`."
            ) from error
        reason = str(error).strip().splitlines()[0]
        kind = HubUnreachableError if isinstance(error, OSError) else UserError
        raise kind(f"{given_as}: {name} is no folder, and the Hub did not give it: {reason}") from error


def _merged(adapter: Path, base: Path, digest: str, with_code: bool) -> Path:
    """Merges in a process of its own, since nothing else here needs torch."""

    def merge(target: Path) -> None:
        log.info("merging %s into its checkpoint", adapter)
        command = [sys.executable, "-m", "snaketune.serving.merge", *map(str, (adapter, base, target, with_code))]
        if (run := subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)).returncode:
            cause = (run.stderr.strip() or "it was killed, as happens when memory runs out").splitlines()[-1]
            raise UserError(f"model.pretrained: the adapter {adapter} could not be merged into {base}: {cause}")

    return cache.cached_folder("models/merged", [digest, digest_files(files_in(base))], merge)


def _patterns(weights: str, with_code: bool) -> list[str]:
    return [*_SMALL_FILES, weights, *(["*.py"] if with_code else [])]


def _model_files(folder: Path, with_code: bool) -> list[Path]:
    """What `_from_hub` asks for. The folder also holds whatever else anyone has fetched of that commit."""
    from huggingface_hub.utils import filter_repo_objects

    def matching(patterns: list[str]) -> list[Path]:
        names = [path.name for path in files_in(folder)]
        chosen = filter_repo_objects(names, allow_patterns=patterns, ignore_patterns=_OTHER_FRAMEWORKS)
        return [folder / name for name in chosen]

    return matching(_patterns(_SAFETENSORS if matching([_SAFETENSORS]) else _PICKLES, with_code))


def _adapters(folder: Path, languages: list[str]) -> list[str]:
    """MMS has a thousand. They stay out of the digest, which the commit and the tokenizer's language make up for."""
    config = folder / "config.json"
    if not (languages and config.exists() and read_json(config).get("adapter_attn_dim")):
        return []
    codes = {code for language in languages for code in (language, base_language(language))}
    return [f"adapter.{code}.safetensors" for code in sorted(codes) if re.fullmatch(r"[\w-]+", code)]


def _snapshot(name: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=_OTHER_FRAMEWORKS))


def hub_snapshot(name: str, revision: str | None, with_code: bool, given_as: str = "model.pretrained") -> Path:
    """The checkpoint's folder in the Hub's cache."""
    with _explaining_the_hub(name, revision, given_as):
        source = _snapshot(name, revision, _patterns(_SAFETENSORS, with_code))
        if not any(path.suffix == ".safetensors" for path in _model_files(source, with_code)):
            _snapshot(name, source.name, [_PICKLES])
    return source


def _from_hub(name: str, revision: str | None, with_code: bool, languages: list[str]) -> tuple[Path, str]:
    log.info("fetching %s", name)
    source = hub_snapshot(name, revision, with_code)
    if adapters := _adapters(source, languages):
        with _explaining_the_hub(name, revision):
            _snapshot(name, source.name, adapters)
    # Inside the project, so that compute nodes need neither the network nor this user's cache.
    with cache.entry(f"models/{name.replace('/', '--')}", source.name) as folder:
        folder.mkdir(exist_ok=True)
        # Only added to, since another experiment may be loading from it.
        for path in [*_model_files(source, with_code), *filter(Path.exists, map(source.joinpath, adapters))]:
            if not (folder / path.name).exists():
                with atomically(folder / path.name) as draft:
                    shutil.copyfile(path, draft)  # The baseline links to it, and no write may reach the Hub's cache.
    return folder, source.name
