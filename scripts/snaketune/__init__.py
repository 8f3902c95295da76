"""How good does a model get as you give it more data? Of the Python package, only `SNAKEFILE` is public."""

from pathlib import Path

__version__ = "0.2.0"

RESULTS_VARIABLE = "SNAKETUNE_RESULTS"
"""Tells jobs and commands where the results are, if a Snakemake module has a prefix."""

_PACKAGE = Path(__file__).resolve().parent
# The workflow lies inside the package in a wheel, and at the repository's root in a checkout.
SNAKEFILE = (_PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent.parent) / "Snakefile"
