"""The summary and forecasts of snaketune 0.1.0, which a run that scores nothing leaves in place and prints."""

from pathlib import Path
from typing import Any

from snaketune.utils.files import read_json


def read_forecast(path: Path) -> dict[str, Any]:
    """Gives it with today's keys, or nothing if it is absent or has no verdict."""
    content = read_json(path) if path.exists() else {}
    added = {"baseline_name": "the untouched model", "recommendation": None, "comparison_to_try": None}
    return added | content if "verdict" in content else {}


def with_total_seconds(summary_row: dict[str, str]) -> dict[str, str]:
    return {"total_train_seconds": summary_row["train_seconds"]} | summary_row
