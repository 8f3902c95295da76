"""Whether a study, as it is set up, can answer its question."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.config.tasks import modality
from snaketune.config.train import TrainConfig
from snaketune.config.value_lists import combinations
from snaketune.training.batch_sampler import BatchSampler
from snaketune.utils import wording
from snaketune.utils.errors import UserError
from snaketune.workflow.params import TrainParams

_FEWEST_SIZES = 3
_FEWEST_STEPS = 10
# Near these, a paired interval is as wide as the 5% that twice the data must bring by default.
_FEWEST_TEST_ROWS = {"speech": 200, "text": 100}


@dataclass(frozen=True)
class Amounts:
    """As far as they are known: from the config alone, or from the prepared data."""

    examples: dict[Point, int]
    test_rows: int | None

    @classmethod
    def of_config(cls, experiment: Experiment) -> "Amounts":
        is_counted = experiment.data.sample_by == "row"
        points = [point for point in experiment.points if is_counted and point.dataset_size.isdigit()]
        size = experiment.data.test_size
        test_rows = size if isinstance(size, int) and not experiment.data.source.test else None
        return cls({point: point.sample_size(int(point.dataset_size)) for point in points}, test_rows)


def trial_settings(experiment: Experiment) -> list[TrainConfig]:
    if not experiment.points:
        return []
    params = TrainParams.of("", experiment, experiment.points[0])
    return [params.trial(values).train for values in combinations(params.listed)]


def refuse_absurd_rates(experiment: Experiment) -> None:
    """Among several, an absurd one only loses."""
    lowest = min(
        (0 if each.learning_rate == "auto" else each.peak_rate for each in trial_settings(experiment)), default=0
    )
    if lowest >= 1:
        mantissa, exponent = f"{lowest:.0e}".split("e")
        guess = f" Did you mean {mantissa}e-{int(exponent)}?" if int(exponent) > 1 else ""
        raise UserError(f"train.learning_rate: {lowest:g} would wreck the model; usual rates are 1e-6 to 1e-2.{guess}")


def weaknesses(experiment: Experiment, amounts: Amounts) -> Iterator[str]:
    if not experiment.points:
        return
    sizes = {amounts.examples.get(point, (point.dataset_size, point.percent)) for point in experiment.points}
    if len(sizes) < _FEWEST_SIZES:
        yield (
            f"With {wording.counted(len(sizes), 'size')} there is no forecast: it needs three, and is best from five. "
            "Set percent_sample: [0.0625, 0.125, 0.25, 0.5, 1]."
        )
    trials = trial_settings(experiment)
    steps = {point: max(_steps(rows, trial) for trial in trials) for point, rows in amounts.examples.items()}
    if short := sorted((int(count), str(point)) for point, count in steps.items() if count < _FEWEST_STEPS):
        others = f", and {len(short) - 1} more for under {_FEWEST_STEPS}" * (len(short) > 1)
        yield (
            f"The point ({short[0][1]}) trains for {wording.counted(short[0][0], 'step')}{others}. That shows the "
            "length of training, and not the worth of the data. Set train.epochs: auto, or lower train.batch_size."
        )
    fewest = _FEWEST_TEST_ROWS[modality(experiment.task)]
    if amounts.test_rows is not None and amounts.test_rows < fewest:
        yield (
            f"A test set of {wording.counted(amounts.test_rows, 'row')} is likely to hide a gain of "
            f"{wording.share(experiment.min_gain)} in its noise. Give it {fewest} or more (data.test_size)."
        )


def _steps(examples: int, trial: TrainConfig) -> float:
    return math.inf if trial.epochs == "auto" else BatchSampler(examples, trial, 0).steps
