"""The forecast's back-test on published learning curves, each source forecast by a prior that never saw it.

SNAKETUNE_CORPORA=... python benchmarks/forecast.py

It reads curves/curves.csv (source, curve, size, value), and ends with the prior that all sources give together.
"""

import argparse
import csv
import math
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from snaketune.evaluation.forecast.bands import HORIZON, Forecast, Measurements, forecast
from snaketune.evaluation.forecast.trend import Prior, Trend

_START = np.array([0, 0, 0, math.log(0.1), math.log(0.005)])
"""No bend at all, so that no fit starts from what the held-out source has taught."""


@dataclass(frozen=True)
class Case:
    source: str
    measured: Measurements
    size: float
    truth: float

    def without_baseline(self) -> "Case":
        return replace(self, measured=replace(self.measured, baseline=None))


def read_curves(path: Path) -> dict[tuple[str, str], dict[float, float]]:
    """The source `rectified` is two: its curves are named flan/... and wmt19/..."""
    curves = defaultdict(dict)
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            source = row["curve"].split("/")[0] if row["source"] == "rectified" else row["source"]
            curves[source, row["curve"]][float(row["size"])] = float(row["value"])
    return curves


def cases(curves: dict, sizes: int = 5, nearest: float = 3.5, furthest: float = 4.2) -> list[Case]:
    """Every run of consecutive sizes, with every size that was measured so many times beyond its last."""
    found = []
    for (source, _), values in curves.items():
        trained = sorted(filter(None, values))
        for end in range(sizes, len(trained)):
            known = trained[end - sizes : end]
            measured = Measurements({size: [values[size]] for size in known}, values.get(0))
            later = [size for size in trained if nearest <= size / known[-1] <= furthest]
            found += [Case(source, measured, size, values[size]) for size in later]
    return found


def fit_prior(training: list[Case]) -> Prior:
    """By the likelihood of what was measured later. A source weighs as the square root of its cases.

    Every fifth case with a baseline also counts without it, as a user may give none.
    """
    hidden = [case.without_baseline() for case in training if case.measured.baseline][::5]
    counts = Counter(case.source for case in training)
    training = training + hidden
    weights = np.array([counts[case.source] ** -0.5 for case in training])
    doublings = np.log2([list(case.measured.errors) for case in training])
    errors = np.log([[values[0] for values in case.measured.errors.values()] for case in training])
    baselines = np.log([case.measured.baseline or math.nan for case in training])
    ahead = np.log2([case.size for case in training]) - doublings[:, -1]
    truths = np.log([[case.truth] for case in training])
    assumed = training[0].measured

    def as_prior(vector: np.ndarray) -> Prior:
        return Prior(*map(float, [*vector[:3], *np.exp(vector[3:])]))

    def surprise(vector: np.ndarray) -> float:
        trend = Trend.through(doublings, errors, baselines, assumed.paired_error, as_prior(vector))
        shares, means, variances = trend.score_after(ahead, assumed.test_error)
        densities = np.sum(shares * np.exp(-((truths - means) ** 2) / variances / 2) / np.sqrt(variances), axis=1)
        return -np.average(np.log(densities + 1e-300), weights=weights)

    return as_prior(minimize(surprise, _START, method="BFGS", options={"gtol": 0.01}).x)


def quality(tried: list[Case], priors: dict[str, Prior]) -> tuple[float, float, float, float]:
    """The share given; of those the share held, the root mean square log error, and the median band over the truth."""
    forecasts = ((forecast(case.measured, priors[case.source]), case) for case in tried)
    given = [(*found.at(case.size), case.truth) for found, case in forecasts if isinstance(found, Forecast)]
    value, low, high, truth = np.array(given).T
    held, error = np.mean((low <= truth) & (truth <= high)), np.sqrt(np.mean(np.log(value / truth) ** 2))
    return len(given) / len(tried), held, error, np.median((high - low) / truth)


def back_test(curves: dict) -> tuple[dict[str, list[Case]], list[Case]]:
    """The rows of the table, and the cases that priors are fitted to."""
    main = cases(curves)
    sources = sorted({case.source for case in main})
    # The one speech source has no size at four times another, so it is forecast at those it has.
    nearer = [case for case in cases(curves, nearest=1.5) if case.source not in sources]
    rows = {source: [case for case in main if case.source == source] for source in sources}
    rows |= {f"All, at {HORIZON} times the data": main}
    rows |= {f"{case.source}, at 2 to 3.3 times": [c for c in nearer if c.source == case.source] for case in nearer}
    rows |= {
        "All, at twice the data": cases(curves, nearest=1.9, furthest=2.1),
        "All, from three sizes": cases(curves, sizes=3),
        "All, without the untouched model": [case.without_baseline() for case in main],
    }
    return rows, main + nearer


def left_out_priors(training: list[Case]) -> dict[str, Prior]:
    sources = sorted({case.source for case in training})
    return {source: fit_prior([case for case in training if case.source != source]) for source in sources}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    if "SNAKETUNE_CORPORA" not in os.environ:
        parser.error("SNAKETUNE_CORPORA must name the folder of real corpora")
    rows, training = back_test(read_curves(Path(os.environ["SNAKETUNE_CORPORA"]) / "curves" / "curves.csv"))
    priors = left_out_priors(training)
    print("| Curves | Cases | Given | Held | Error | Band |\n|---|---|---|---|---|---|")
    for name, tried in rows.items():
        given, held, error, band = quality(tried, priors)
        print(f"| {name} | {len(tried)} | {given:.1%} | {held:.1%} | {error:.4f} | {band:.1%} |")
    print(f"\nFitted to all sources: {fit_prior(training)}")


if __name__ == "__main__":
    main()
