"""Bringing a pretrained checkpoint into the project, at a recorded revision."""

from pathlib import Path
from typing import Any

from snaketune.console import log
from snaketune.digests import digest_files, files_in
from snaketune.errors import UserError
from snaketune.files import atomically, link_or_copy, write_json
from snaketune.pipeline.jobs import DownloadModelJob
from snaketune.pipeline.paths import CACHE

_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_OTHER_FRAMEWORKS = ["*/*", "*fp32*", "flax_*", "tf_*"]


def fetch_model(job: DownloadModelJob) -> None:
    record: dict[str, Any] = {
        "format": 1,
        "pretrained": job.pretrained,
        "asked_revision": job.revision,
        "revision": None,
        "folder": None,
        "digest": None,
    }
    if job.pretrained:
        folder = Path(job.pretrained).expanduser()
        if not folder.is_dir():
            folder, record["revision"] = _from_hub(job.pretrained, job.revision, job.trust_remote_code)
        if not (folder / "config.json").exists():
            raise UserError(f"model.pretrained: {job.pretrained} has no config.json, so it is no transformers model.")
        # A README may be rewritten, as snaketune's own model card is, without the model changing.
        files = [path for path in files_in(folder) if path.suffix != ".md"]
        record |= {"folder": str(folder), "digest": digest_files(files)}
    write_json(job.paths.download("model"), record)


def _from_hub(name: str, revision: str | None, with_code: bool) -> tuple[Path, str]:
    from filelock import FileLock
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

    def snapshot(patterns: list[str], revision: str | None) -> Path:
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=_OTHER_FRAMEWORKS)
        )

    log.info("fetching %s", name)
    try:
        source = snapshot([*_SMALL_FILES, "model*.safetensors", *(["*.py"] if with_code else [])], revision)
        if not any(source.glob("*.safetensors")):
            snapshot(["pytorch_model*.bin"], source.name)
    except GatedRepoError as error:
        raise UserError(f"{name} is gated. Accept its terms on huggingface.co, then run `hf auth login`.") from error
    except RevisionNotFoundError as error:
        raise UserError(f"model.revision: {name} has no revision {revision}.") from error
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"model.pretrained: {name} is no folder, and the Hub did not give it: {reason}") from error
    # Inside the project, so that compute nodes need neither the network nor this user's cache.
    folder = CACHE / "models" / name.replace("/", "--") / source.name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / ".lock"):
        wanted = files_in(source)
        if not all((folder / path.name).exists() for path in wanted):
            with atomically(folder) as draft:
                draft.mkdir()
                for path in wanted:
                    link_or_copy(path, draft / path.name)
    return folder, source.name
