"""The selftest's results, and how far from the reference each may be."""

from pathlib import Path
from typing import Literal

from snaketune.config.base import Settings

_CHECKS = ("gradient", "losses", "resumed", "scores")
_LIMITS = {
    "fp32": {"gradient": 1e-3, "losses": 0.02, "resumed": 0.02, "scores": 0.02},
    "fp16": {"gradient": 0.03, "losses": 0.1, "resumed": 0.1, "scores": 0.15},
    "bf16": {"gradient": 0.15, "losses": 0.25, "resumed": 0.25, "scores": 0.3},
}
BEGUN_PREFIX, ROW_PREFIX = "begun: ", "row: "
"""They set a row that the ranks begin or fail at, and one that has its result, apart from what libraries print."""
HEADER = f"{'model':15}{'ranks':7}{'precision':11}{'mode':15}{''.join(f'{name:10}' for name in _CHECKS)}result"


class Row(Settings, allow_inf_nan=True, ser_json_inf_nan="constants"):
    model: str
    ranks: int
    precision: str
    mode: Literal["eager", "compiled", "sharded", "out of memory", "launched", "replayed", "recomputed"] = "eager"
    errors: dict[str, float] = {}
    fault: str = ""
    skipped: str = ""

    @property
    def folder(self) -> Path:
        return Path("runs", f"{self.model}-{self.ranks}-{self.precision}-{self.mode}")

    @property
    def mismatches(self) -> list[str]:
        return [name for name, error in self.errors.items() if not error <= _LIMITS[self.precision][name]]

    @property
    def has_failed(self) -> bool:
        return bool(self.fault or self.mismatches)

    def failed(self, fault: str) -> "Row":
        return self.model_copy(update={"fault": fault})

    def __str__(self) -> str:
        errors = "".join(f"{self.errors[name]:<10.1e}" if name in self.errors else f"{'-':10}" for name in _CHECKS)
        result = f"skipped: {self.skipped}" if self.skipped else "ok"
        if self.has_failed:
            result = f"FAILED: {self.fault or ', '.join(self.mismatches)}"
        return f"{self.model:15}{self.ranks:<7}{self.precision:11}{self.mode:15}{errors}{result}"
