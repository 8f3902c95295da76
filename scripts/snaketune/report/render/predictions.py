"""What `snaketune forecast` prints."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

from snaketune.evaluation.forecast.curve_file import Prediction


def as_text(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    return re.sub(r"^(?=[=+\-@])", "'", cell)


def write_csv(predictions: Iterable[Prediction], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["curve", "size", "value", "low", "high", "reason"])
    for curve, size, estimate, reason in predictions:
        numbers = [f"{number:.6g}" for number in estimate] if estimate else ["", "", ""]
        writer.writerow([as_text(curve), f"{size:.15g}", *numbers, reason])


def write_sentences(predictions: Iterable[Prediction], file: TextIO) -> None:
    for curve, size, estimate, reason in predictions:
        name = curve if curve.isprintable() else repr(curve)
        place = f"{name} at" if name else "At"
        found = "{:.4g} (95% band {:.4g} to {:.4g})".format(*estimate) if estimate else f"no forecast, because {reason}"
        print(f"{place} {size:,.15g}: {found}", file=file)
