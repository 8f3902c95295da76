"""`snaketune forecast`: the forecast for learning curves that were measured elsewhere, from a CSV file."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from snaketune.evaluation.forecast.bands import (
    ASSUMED_TEST_ERROR,
    HORIZON,
    Measurements,
    Withheld,
    forecast,
    relative_error,
)
from snaketune.evaluation.intervals import Estimate
from snaketune.utils.errors import UserError

_COLUMNS = ("size", "value", "curve", "low", "high")


class Row(NamedTuple):
    size: float
    """0 is the untouched model."""
    value: float
    interval: Estimate | None


class Prediction(NamedTuple):
    curve: str
    size: float
    estimate: Estimate | None
    reason: str
    """Why there is no estimate."""


def read_curves(path: Path) -> dict[str, list[Row]]:
    """Gives the curves by name, which is empty without the column `curve`."""
    curves = defaultdict(list)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, skipinitialspace=True)
            lines = ([cell.strip() for cell in line] for line in reader if "".join(line).strip())
            header = _checked_header(path, next(lines, []))
            for cells in lines:
                try:
                    if any(cells[len(header) :]):
                        raise ValueError("it has more cells than the header. Write numbers without commas")
                    named = dict(zip(header, cells, strict=False))
                    curves[named.get("curve", "")].append(_row(named))
                except ValueError as error:
                    raise UserError(f"{path}, line {reader.line_num}: {error}.") from None
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"{path} cannot be read as CSV in UTF-8: {error}") from None
    if not curves:
        raise UserError(f"{path} has a header but no rows.")
    return curves


def predictions(name: str, rows: list[Row], sizes: list[float]) -> Iterator[Prediction]:
    """Forecasts at the given sizes, or else at twice and four times the curve's largest."""
    largest = max(row.size for row in rows)
    found = forecast(measurements(rows)) if all(row.value > 0 for row in rows) else None
    for size in sizes or [2 * largest, HORIZON * largest]:
        if found is None:
            reason = "a value is not above zero, as an error rate or a loss has to be"
        elif isinstance(found, Withheld):
            reason = found.value + "; values must be errors, where lower is better" * (found is Withheld.RISING)
        elif size < largest:
            reason = "the size is below the largest one that was measured"
        elif not found.covers(size):
            reason = f"the size is more than {HORIZON} times the largest one that was measured"
        else:
            yield Prediction(name, size, found.at(size), "")
            continue
        yield Prediction(name, size, None, reason)


def measurements(rows: list[Row]) -> Measurements:
    """Rows of one size are seeds. Half of the test set's error is taken to differ from model to model."""
    errors = defaultdict(list)
    for row in rows:
        errors[row.size].append(row.value)
    untouched = errors.pop(0, [])
    intervals = [(row.size, row.interval) for row in rows if row.interval]
    test_error = relative_error(max(intervals)[1]) if intervals else ASSUMED_TEST_ERROR
    return Measurements(errors, sum(untouched) / len(untouched) if untouched else None, test_error, test_error / 2)


def _checked_header(path: Path, cells: list[str]) -> list[str]:
    header = [cell.lower() for cell in cells]
    if not {"size", "value"} <= set(header):
        raise UserError(
            f"{path} must begin with a line that names the columns size and value, with a comma between them. "
            f"It begins with {','.join(cells)[:80]!r}."
        )
    if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]}.")
    return header


def _row(cells: dict[str, str]) -> Row:
    size, value = _number(cells, "size"), _number(cells, "value")
    if size < 0:
        raise ValueError("size is negative")
    if not cells.get("low") and not cells.get("high"):
        return Row(size, value, None)
    interval = Estimate(value, _number(cells, "low"), _number(cells, "high"))
    if not interval.low <= value <= interval.high:
        raise ValueError("value does not lie between low and high")
    return Row(size, value, interval)


def _number(cells: dict[str, str], column: str) -> float:
    text = cells.get(column, "")
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"{column} is {repr(text[:40]) if text else 'empty'}, not a plain number such as 1500 or 0.25")
