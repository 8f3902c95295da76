"""A published model as its receipts know it. transformers would load an adapter that a user saved there, unasked."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from snaketune.utils.errors import UserError
from snaketune.utils.files import share
from snaketune.workflow.integrity import matches
from snaketune.workflow.paths import MODEL_CARD, PointPaths, ScoredPaths
from snaketune.workflow.records import FileSummary, Receipt


def share_as_trained(point: PointPaths, target: Path) -> None:
    """For a step to read. The cache's own entry will not do: a forced training of another experiment replaces it."""
    _share(point.model, _files(point, "train"), target)


@contextmanager
def as_scored(folder: ScoredPaths) -> Iterator[Path]:
    """With its card and its language model, for whatever uses it in the experiment's name."""
    own = _files(folder, "train", "validate", "evaluate")
    present = {file for file in folder.model.rglob("*") if file.is_file() and file.name != ".snakemake_timestamp"}
    for file, summary in own.items():
        _require(file, summary, file)
    if not own or present <= own.keys():
        yield folder.model
        return
    # Beside `model/`, from where an adapter finds its checkpoint.
    with TemporaryDirectory(dir=folder.root, prefix=".model.", suffix=".draft") as view:
        _share(folder.model, {file: own[file] for file in present & own.keys()}, Path(view))
        yield Path(view)


def _files(folder: ScoredPaths, *stages: str) -> dict[Path, FileSummary]:
    receipts = filter(None, (Receipt.read(folder.receipt(stage)) for stage in stages))
    written = {file: summary for receipt in receipts for file, summary in receipt.files_under(folder.root).items()}
    return {file: summary for file, summary in written.items() if file.is_relative_to(folder.model)}


def _share(model: Path, files: dict[Path, FileSummary], target: Path) -> None:
    for file, summary in files.items():
        copy = target / file.relative_to(model)
        if file.exists():
            share(file, copy)
        _require(copy, summary, file)


def _require(file: Path, summary: FileSummary, published: Path) -> None:
    if file.name != MODEL_CARD and not matches(file, summary):
        raise UserError(f"{published} is not as it was written. Run Snakemake to restore it.")
