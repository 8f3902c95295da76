"""Keeping the data steps quick to start."""

import sys
from importlib.abc import MetaPathFinder


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this step runs without pandas", name=name)


def without_pandas() -> None:
    """pyarrow imports pandas wherever it is installed, which would take most of a small job's time."""
    sys.meta_path.insert(0, _NoPandas())
