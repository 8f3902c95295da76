"""Which build of torch suits a machine's cards. `make install` runs this module, so it needs no package."""

import re
import sys
from importlib.metadata import distribution, version
from pathlib import Path

from snaketune.hardware.gpus import Gpu, listed_gpus
from snaketune.utils.errors import UserError

_OLDEST_DRIVERS = {11: 450, 12: 525, 13: 580}  # by CUDA's major version
_OLDEST_CARD_OF_CUDA_13, _NEWEST_CARD_OF_CUDA_12_6 = 7.5, 9.0
_CUDA_12_6 = "--index-url https://download.pytorch.org/whl/cu126"


def installed_cuda() -> str | None:
    """Gives the CUDA that the installed torch is built for, without importing it."""
    source = Path(str(distribution("torch").locate_file("torch/version.py"))).read_text(encoding="utf-8")
    found = re.search(r"^cuda\b.*= *['\"]([\d.]+)", source, re.MULTILINE)
    return found[1] if found else None


def mismatch(gpus: list[Gpu]) -> str | None:
    """Says why the installed torch cannot use these cards, and what to type."""
    if not gpus or not (fault := _fault(installed_cuda(), gpus)):
        return None
    torch, options = version("torch"), pip_options(gpus)
    if options is None:
        return f"torch {torch} {fault}, and no build suits this driver and card. Update the driver to 580 or newer."
    wanted = f"torch=={torch.partition('+')[0]}"
    return f"torch {torch} {fault}. Run: {sys.executable} -m pip install --force-reinstall {wanted} {options}".strip()


def require_suitable_torch(gpus: list[Gpu]) -> None:
    if problem := mismatch(gpus):
        raise UserError(f"{problem}\nTo train without the GPU, set device: cpu.")


def pip_options(gpus: list[Gpu]) -> str | None:
    """Gives what makes pip choose a build for these cards. That is nothing for the default one, which has CUDA 13."""
    return "" if not _fault("13.0", gpus) else _CUDA_12_6 if not _fault("12.6", gpus) else None


def _fault(cuda: str | None, gpus: list[Gpu]) -> str | None:
    if not cuda:
        return "is built without CUDA"
    major, minor = map(int, cuda.split(".")[:2])
    for gpu in gpus:
        if int(gpu.driver.split(".")[0]) < (needed := _OLDEST_DRIVERS.get(major, 0)):
            return f"is built for CUDA {cuda}, which needs driver {needed} or newer, and this one is {gpu.driver}"
        is_too_old = major >= 13 and 0 < gpu.capability < _OLDEST_CARD_OF_CUDA_13
        if is_too_old or ((major, minor) <= (12, 6) and gpu.capability > _NEWEST_CARD_OF_CUDA_12_6):
            return f"is built for CUDA {cuda}, and has no kernels for the {gpu.name}"
    return None


if __name__ == "__main__":
    print(pip_options(listed_gpus()) or "")
