"""A `model/` that holds a LoRA adapter, and the checkpoint that it belongs to."""

from pathlib import Path

from snaketune.errors import UserError
from snaketune.files import read_json
from snaketune.pipeline.paths import ExperimentPaths

ADAPTER_CONFIG = "adapter_config.json"
_MOST_BYTES_TO_WIDEN = 4e9


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).exists() and not (folder / "config.json").exists()


def base_of(adapter: Path) -> Path:
    """The project's own copy comes first: it needs no network, and moves with the project."""
    config = read_json(adapter / ADAPTER_CONFIG)
    name, revision, parents = config["base_model_name_or_path"], config.get("revision"), adapter.absolute().parents
    if len(parents) > 5 and (file := parents[5] / ExperimentPaths(parents[3].name).download("model")).exists():
        record = read_json(file)
        # The experiment may have been given another checkpoint since.
        if record["digest"] == read_json(adapter.with_name("run.json")).get("model_hash") and record["folder"]:
            name = parents[5] / record["folder"]
    if Path(name, "config.json").exists():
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


def type_to_run_in(base: Path) -> str:
    """fp32, in which scores are made by default, unless the checkpoint is so large that twice its size matters."""
    stored = sum(file.stat().st_size for file in base.iterdir() if file.is_file())
    return "float32" if stored <= _MOST_BYTES_TO_WIDEN else "auto"
