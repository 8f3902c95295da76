"""How often the 95% intervals and forecast bands hold a known truth.

python benchmarks/coverage.py [--simulations 1000] [--seed 0]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.random import Generator
from numpy.typing import NDArray

from snaketune.evaluation.comparison import Totals, compare
from snaketune.evaluation.forecast.bands import HORIZON, Forecast, forecast_models
from snaketune.evaluation.intervals import Estimate, rate, resample_counts, share
from snaketune.evaluation.likelihood import score_likelihood


@dataclass(frozen=True)
class Trial:
    truth: float
    estimate: Estimate
    amounts: NDArray
    """With `sizes`, the unit totals, from which the percentile bootstrap is made for comparison."""
    sizes: NDArray


def factors(random: Generator, sigma: float, shape: int | tuple[int, ...]) -> NDArray:
    """Log-normal, with a mean of 1."""
    return random.lognormal(-(sigma**2) / 2, sigma, shape)


def words_spoken(random: Generator, units: int, inequality: float, median: float = 100) -> NDArray:
    return np.ceil(random.lognormal(np.log(median), inequality, units))


def error_rates(
    random: Generator, units: int, inequality: float, variety: float, wer: float = 0.2, words: float = 100
) -> Trial:
    """A unit's words share one error rate, which is what correlates their errors."""
    sizes = words_spoken(random, units, inequality, words)
    errors = random.poisson(sizes * wer * factors(random, variety, units)).astype(float)
    return Trial(wer, rate(errors, sizes), errors, sizes)


def answers(random: Generator, rows: int, most: int, wrong: float, correlation: float) -> Trial:
    """Rows of 1 to `most` answers or masked tokens, which are wrong together as far as `correlation` says."""
    sizes, weight = random.integers(1, most + 1, rows), 1 / correlation - 1
    counts = random.binomial(sizes, random.beta(wrong * weight, (1 - wrong) * weight, rows)).astype(float)
    return Trial(wrong, share(counts, sizes), counts, sizes)


def repetition_loops(random: Generator) -> Trial:
    sizes = words_spoken(random, 100, 0.4, 10)
    # The length cap allows 30 characters a second: about three words for each that was spoken.
    errors = np.where(random.random(100) < 0.01, 3.0 * sizes, random.poisson(0.2 * sizes))
    return Trial(0.99 * 0.2 + 0.01 * 3, rate(errors, sizes), errors, sizes)


def paired(random: Generator) -> Trial:
    sizes = words_spoken(random, 30, 1.0)
    difficulty = sizes * factors(random, 0.5, 30)
    new, old = (random.poisson(wer * difficulty * factors(random, 0.15, 30)) * 1.0 for wer in (0.17, 0.2))
    change = compare(Totals("wer", new, sizes), Totals("wer", old, sizes))
    return Trial(0.17 - 0.2, change.estimate, new - old, sizes)


def text(random: Generator, rows: int, windows: int) -> Trial:
    """Rows differ in difficulty, and a window's loss has a correlation of 0.5 with its neighbour's."""
    noise = random.standard_normal((rows, windows + 20))
    drift = sum(0.5**lag * noise[:, 20 - lag : windows + 20 - lag] for lag in range(20))
    own = factors(random, 0.15, (rows, 1)) if rows > 1 else 1
    targets = random.integers(10, 60, rows * windows) if windows == 1 else np.full(rows * windows, 1023)
    table = {
        "id": np.repeat(np.arange(rows), windows).astype(str),
        "window": np.tile(np.arange(windows), rows),
        "loss": (3 * own + 0.2 * drift).ravel() * targets,
        "targets": targets,
        "correct": pa.nulls(len(targets)),
        "bytes": pa.nulls(len(targets)),
    }
    scores = score_likelihood(pa.table(table))
    estimate = Estimate(*(scores.metrics[key] for key in ("loss", "loss_low", "loss_high")))
    totals = (np.bincount(scores.rows["unit"], scores.rows[name]) for name in ("loss", "targets"))
    return Trial(3.0, estimate, *totals)


INTERVAL_CASES: dict[str, Callable[[Generator], Trial]] = {
    "30 equal speakers": partial(error_rates, units=30, inequality=0, variety=0.5),
    "30 unequal speakers": partial(error_rates, units=30, inequality=1, variety=0.5),
    "30 very unequal speakers": partial(error_rates, units=30, inequality=1.5, variety=0.5),
    "30 unequal speakers, very varied WER": partial(error_rates, units=30, inequality=1, variety=0.9),
    "30 unequal speakers, WER 0.5%": partial(error_rates, units=30, inequality=1, variety=0.5, wer=0.005),
    "200 unequal speakers": partial(error_rates, units=200, inequality=1, variety=0.5),
    "20 clips": partial(error_rates, units=20, inequality=0.4, variety=0.7, words=10),
    "Paired difference, 30 unequal speakers": paired,
    "Exact match of 70%, 100 conversations": partial(answers, rows=100, most=8, wrong=0.3, correlation=0.3),
    "Token accuracy of 60%, 100 rows": partial(answers, rows=100, most=40, wrong=0.4, correlation=0.1),
    "Loss of 200 rows": partial(text, rows=200, windows=1),
    "Loss of 40 documents of 8 windows": partial(text, rows=40, windows=8),
    "Loss of one document of 280 windows": partial(text, rows=1, windows=280),
}
HARD_INTERVAL_CASES: dict[str, Callable[[Generator], Trial]] = {
    "5 clips": partial(error_rates, units=5, inequality=0.4, variety=0.7, words=10),
    "100 clips, 1% of which loop to the length cap": repetition_loops,
}


def interval_coverage(case: Callable[[Generator], Trial], simulations: int, seed: int) -> tuple[float, float]:
    """Of snaketune's interval, and of a percentile bootstrap over the same units."""
    random = np.random.default_rng(seed)
    covered = np.zeros(2)
    for _ in range(simulations):
        trial = case(random)
        counts = resample_counts(len(trial.sizes))
        low, high = np.quantile((counts @ trial.amounts) / (counts @ trial.sizes), [0.025, 0.975])
        covered += trial.estimate.low <= trial.truth <= trial.estimate.high, low <= trial.truth <= high
    return tuple(covered / simulations)


@dataclass(frozen=True)
class Sweep:
    """Sizes that double, from 100 examples on."""

    measure: str = "wer"
    sizes: int = 5
    seeds: int = 1
    units: int = 40
    seed_noise: float = 0.015
    """Standard deviation between trainings of the largest size, as a share of the score."""
    noise_growth: float = 0.25
    """The exponent with which that grows towards small sizes."""
    stalls: bool = False
    """Beyond the largest size, the curve falls at a third of its pace."""

    def truth(self, examples: float) -> float:
        largest = 100 * 2 ** (self.sizes - 1)
        if self.stalls and examples > largest:
            return self.truth(largest) + (Sweep(self.measure).truth(examples) - self.truth(largest)) / 3
        return 0.08 + 3 * examples**-0.45 if self.measure == "wer" else 1.5 + 6 * examples**-0.3

    def run(self, random: Generator) -> dict[int, list[Totals]]:
        is_speech = self.measure == "wer"
        lengths = words_spoken(random, self.units, 1.0 if is_speech else 0.4, 200 if is_speech else 40)
        difficulty = lengths * factors(random, 0.4 if is_speech else 0.15, self.units)
        sizes = 100 * 2 ** np.arange(self.sizes)
        curve = {}
        for examples in sizes.tolist():
            noise = self.seed_noise * (sizes[-1] / examples) ** self.noise_growth
            expected = self.truth(examples) * factors(random, noise, (self.seeds, 1)) * difficulty
            # Each model's errors are drawn anew, which is more noise than real models of one sweep show.
            amounts = random.poisson(expected) if is_speech else expected * factors(random, 0.04, expected.shape)
            curve[examples] = [Totals(self.measure, row.astype(float), lengths) for row in amounts]
        return curve


FORECAST_CASES = {
    "WER, 5 sizes, 1 seed, 40 speakers": Sweep(),
    "WER, 5 sizes, 3 seeds, 30 speakers": Sweep(seeds=3, units=30),
    "WER, 7 sizes, 1 seed, 100 speakers, noise alike at all sizes": Sweep(sizes=7, units=100, noise_growth=0),
    "Loss, 5 sizes, 1 seed, 300 rows": Sweep("loss", units=300, seed_noise=0.003),
    "Loss, 6 sizes, 2 seeds, 300 rows, noise as 1/√n": Sweep("loss", 6, 2, 300, 0.003, noise_growth=0.5),
}
HARD_FORECAST_CASES = {
    "Loss, 5 sizes, 1 seed, seed noise far above test noise": Sweep("loss", units=300, seed_noise=0.015),
    "Loss that stalls just past the largest size": Sweep("loss", units=300, seed_noise=0.003, stalls=True),
}


def forecast_quality(sweep: Sweep, simulations: int, seed: int) -> tuple[float, ...]:
    """The share given, the share of those that cover, and the median band as a share of the truth.

    Last comes the coverage of the gain from twice the data, on which the verdict rests.
    """
    random = np.random.default_rng(seed)
    forecasts = (forecast_models(sweep.run(random)) for _ in range(simulations))
    largest = 100 * 2 ** (sweep.sizes - 1)
    given = [
        (found.at(HORIZON * largest), found.ratio_at(2 * largest)) for found in forecasts if isinstance(found, Forecast)
    ]
    truth, true_ratio = sweep.truth(HORIZON * largest), sweep.truth(2 * largest) / sweep.truth(largest)
    return (
        len(given) / simulations,
        np.mean([score.low <= truth <= score.high for score, _ in given]),
        np.median([score.high - score.low for score, _ in given]) / truth,
        np.mean([ratio.low <= true_ratio <= ratio.high for _, ratio in given]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Case | Covered | Percentile bootstrap |\n|---|---|---|")
    for name, case in (INTERVAL_CASES | HARD_INTERVAL_CASES).items():
        ours, percentile = interval_coverage(case, options.simulations, options.seed)
        print(f"| {name} | {ours:.1%} | {percentile:.1%} |")
    print("\n| Case | Given | Covered | Band | Gain covered |\n|---|---|---|---|---|")
    for name, sweep in (FORECAST_CASES | HARD_FORECAST_CASES).items():
        shares = forecast_quality(sweep, options.simulations, options.seed)
        print(f"| {name} | {' | '.join(f'{each:.1%}' for each in shares)} |")


if __name__ == "__main__":
    main()
