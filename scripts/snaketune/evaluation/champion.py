"""Which of an experiment's models the user is given. Validation decides, so that its test score is not flattered."""

from statistics import fmean

import pyarrow.parquet as pq

from snaketune.config.base import SPEECH
from snaketune.config.metrics import validation_metric
from snaketune.evaluation.comparison import compare
from snaketune.evaluation.validation import validation_totals
from snaketune.utils.files import read_json
from snaketune.workflow.model_cache import has_dropped_weights
from snaketune.workflow.results import ExperimentResults, Result


def choose_champion(results: ExperimentResults) -> Result | None:
    """The best tuned model if it validates better than the untouched one. None without points.

    If it does not, another point must be measurably better than the untouched one: of many, some are by chance.
    Either way the champion's folder is `Result.model`, and its validation score is `Result.validation`.
    """
    best, untouched = best_tuned(results), results.baseline
    if not best or not untouched or untouched.validation is None or best.rank[0] < untouched.rank[0]:
        return best
    if results.settings.task in SPEECH and not best.paths.validation_records.exists():
        return best  # An earlier release counted its errors more strictly, and kept no transcripts to count again.
    better = [point for point in results.points if _is_measurably_better(point, untouched, results)]
    return _best_with_weights(better, results) or untouched


def best_tuned(results: ExperimentResults) -> Result | None:
    """The largest size's best seed, unless a smaller size's is measurably better."""
    return _best_with_weights(results.points, results)


def _best_with_weights(points: list[Result], results: ExperimentResults) -> Result | None:
    """If `snaketune clean` dropped the best one's, the same rule chooses among the points that have theirs."""
    best = _largest_unless_beaten(points, results)
    if best and has_dropped_weights(best.model):
        whole = [point for point in points if not has_dropped_weights(point.model)]
        return _largest_unless_beaten(whole, results) or best
    return best


def _largest_unless_beaten(points: list[Result], results: ExperimentResults) -> Result | None:
    sizes: dict[object, list[Result]] = {}
    for result in points:
        assert result.point
        # Whole groups give each seed of a size another number of examples.
        asked = result.point.dataset_size, result.point.percent
        size = result.metrics["train_examples"] if results.settings.data.sample_by == "row" else asked
        sizes.setdefault(size, []).append(result)
    best = None
    for seeds in sorted(sizes.values(), key=lambda seeds: -fmean(each.metrics["train_examples"] for each in seeds)):
        rival = min(seeds, key=lambda result: result.rank)
        if best is None or _is_measurably_better(rival, best, results):
            best = rival
    return best


def _is_measurably_better(rival: Result, other: Result, results: ExperimentResults) -> bool:
    if rival.rank[0] >= other.rank[0]:
        return False
    files = rival.paths.validation_records, other.paths.validation_records
    if not all(file.exists() for file in files):
        return differ_beyond_interval(rival, other, results)
    metric = validation_metric(results.settings.metric)
    ours, theirs = (validation_totals(pq.read_table(file), metric) for file in files)
    change = compare(ours, theirs)
    return change is not None and change.verdict == "better"


def differ_beyond_interval(rival: Result, other: Result, results: ExperimentResults) -> bool:
    """For trainings of an earlier release, which kept only their validation's totals.

    The test interval lends its width, scaled to the size of the validation set. The test score counts for nothing.
    """
    if rival.validation is None or other.validation is None or not results.paths.audit.exists():
        return False
    metric, rows = results.settings.metric, read_json(results.paths.audit)["splits"]["validation"]["rows"]
    half_width = (rival.metrics[f"{metric}_high"] - rival.metrics[f"{metric}_low"]) / 2
    return abs(rival.validation - other.validation) > half_width * (rival.metrics["test_examples"] / rows) ** 0.5
