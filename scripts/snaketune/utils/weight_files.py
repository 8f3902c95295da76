"""The files that hold a model's weights."""

import zipfile
from pathlib import Path

from snaketune.utils.errors import UserError

CHAT_FILE = "chat.json"
"""In a model that was tuned on conversations. A chat template is no such mark: it outlasts tuning on plain text."""
_MOST_BYTES_TO_WIDEN = 4e9


def require_whole_weights(folder: Path) -> None:
    """It reads only each file's index, which shows a download or a copy that was cut short."""
    # Only those that transformers would load: a clone may hold the other kinds as pointers.
    patterns = (
        "model.safetensors",
        "model-*.safetensors",
        "adapter_model.safetensors",
        "pytorch_model.bin",
        "pytorch_model-*.bin",
    )
    for file in next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), []):
        if _is_lfs_pointer(file):
            raise UserError(f"{file} is a Git LFS pointer, and not the weights. Run `git lfs pull` in {folder}.")
        if not _is_whole(file):
            raise UserError(f"{file} is damaged, or was cut short. {_remedy(folder)}")


def follow_umask(folder: Path) -> None:
    """safetensors writes for its owner alone. The new folder's own mode shows the umask."""
    for file in folder.rglob("*.safetensors"):
        if file.stat().st_nlink == 1:  # A link may be to the user's own checkpoint.
            file.chmod(folder.stat().st_mode & 0o666)


def _is_lfs_pointer(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(23) == b"version https://git-lfs"


def _is_whole(file: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    if file.suffix == ".bin":
        with file.open("rb") as opened:  # Old ones are plain pickles, which have no index.
            start = opened.read(2)
        return zipfile.is_zipfile(file) if start == b"PK" else start[:1] == b"\x80"
    try:
        with safe_open(file, "numpy"):
            return True
    except SafetensorError:
        return False


def _remedy(folder: Path) -> str:
    if (folder.parent / "run.json").exists():
        return "Run Snakemake in its project again, which trains that point anew."
    if folder.parent.parent.parts[-2:] == (".cache", "models"):
        name = folder.parent.name.replace("--", "/", 1)
        return f"Delete {folder}, fetch it anew with `hf download {name} --force-download`, and run again."
    return "Copy or download the model again."


def stored_bytes(checkpoint: Path | None) -> int:
    return sum(file.stat().st_size for file in checkpoint.iterdir() if file.is_file()) if checkpoint else 0


def type_to_run_in(base: Path) -> str:
    """fp32, in which scores are made by default, unless the checkpoint is so large that twice its size matters."""
    return "float32" if stored_bytes(base) <= _MOST_BYTES_TO_WIDEN else "auto"
