"""The versions of torch and transformers that give right results. Checking them imports neither."""

import platform
from importlib.metadata import PackageNotFoundError, version

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from snaketune import __version__
from snaketune.utils.errors import UserError

SUPPORTED = {"torch": ">=2.11,<2.14", "transformers": ">=5.17,<6"}
"""This repeats pyproject.toml, which a source tree that was never installed has no metadata of."""


def require_supported_versions() -> None:
    """pip only warns when a later install breaks a bound, and an unsupported version can be wrong in silence."""
    found = {name: _installed(name) for name in SUPPORTED}
    # By the base version, since GPU images carry builds such as 2.11.0a0+a6c236b.
    unsupported = [
        name
        for name, installed in found.items()
        if not installed or Version(installed).base_version not in SpecifierSet(SUPPORTED[name])
    ]
    if unsupported:
        faults = [
            f"{name} {found[name]} is not supported" if found[name] else f"{name} is missing" for name in unsupported
        ]
        wanted = " ".join(f"'{name}{SUPPORTED[name]}'" for name in unsupported)
        raise UserError(f"{', and '.join(faults)}. Run: pip install {wanted}")


def _installed(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def package_versions() -> dict[str, str]:
    names = ("torch", "transformers", "accelerate", "tokenizers", "numpy", "jiwer")
    return {
        "snaketune": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in names},
    }
