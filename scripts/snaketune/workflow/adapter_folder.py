"""A `model/` that holds a LoRA adapter, and the checkpoint that it belongs to."""

from pathlib import Path

from snaketune.utils.digests import digest_files, files_in
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, read_json_if_whole
from snaketune.workflow.paths import ExperimentPaths

ADAPTER_CONFIG = "adapter_config.json"


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).exists() and not (folder / "config.json").exists()


def base_of(adapter: Path) -> Path:
    """The project's own copy comes first: it needs no network, and moves with the project."""
    config = read_json(adapter / ADAPTER_CONFIG)
    name, revision, parents = config["base_model_name_or_path"], config.get("revision"), adapter.absolute().parents
    trained_on = read_json_if_whole(adapter.with_name("run.json"))
    if len(parents) > 5 and (file := parents[5] / ExperimentPaths(parents[3].name).download("model")).exists():
        record = read_json(file)
        # The experiment may have been given another checkpoint since.
        if record["digest"] == trained_on.get("model_hash") and record["folder"]:
            name = parents[5] / record["folder"]
    if Path(name, "config.json").exists():
        # A commit of the Hub cannot change, and a folder can.
        is_local = trained_on.get("model_hash") and not trained_on.get("model_revision")
        if is_local and trained_on["model_hash"] != digest_files(checkpoint_files(Path(name))):
            raise UserError(
                f"{name} has changed since the adapter {adapter} was trained on it. Restore it, or retrain."
            )
        return Path(name)
    try:
        from huggingface_hub import snapshot_download

        patterns = ["*.json", "*.py", "model*.safetensors"]
        return Path(snapshot_download(str(name), revision=revision, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise UserError(
            f"{adapter} is an adapter for {name}, which is no folder, and the Hub did not give it. "
            f"Put its place into {ADAPTER_CONFIG} as base_model_name_or_path."
        ) from error


def checkpoint_files(folder: Path) -> list[Path]:
    """A README may be rewritten, as snaketune's own model card is, without the model changing."""
    return [path for path in files_in(folder) if path.suffix != ".md"]
