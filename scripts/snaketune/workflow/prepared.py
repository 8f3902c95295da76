"""What the stages before training have left for the later ones."""

from pathlib import Path

from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.paths import ExperimentPaths


def current_inputs(paths: ExperimentPaths) -> dict[str, str | None]:
    """The digests of the corpus and the pretrained model, which can change while the settings do not."""
    records = {"corpus": paths.corpus_facts, "model": paths.download("model")}
    return {name: read_json(path)["digest"] if path.exists() else None for name, path in records.items()}


def own_rows(paths: ExperimentPaths, part: str) -> int:
    """Gives the number of an encoded part's rows. In a pool, those of `data.always` stand after them."""
    return read_json(paths.encoded(part) / "part.json")["rows"]


def pretrained_version(paths: ExperimentPaths) -> str:
    """Gives the checkpoint's commit on the Hub, or the digest of a local one's files."""
    record = read_json(paths.download("model"))
    return record["revision"] or record["digest"]


def pretrained_folder(paths: ExperimentPaths) -> Path | None:
    record = paths.download("model")
    folder = read_json(record)["folder"]
    if folder and not Path(folder).is_dir():
        raise UserError(f"The pretrained model is no longer at {folder}. Run again to fetch it.")
    return Path(folder) if folder else None
