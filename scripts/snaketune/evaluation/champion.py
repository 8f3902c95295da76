"""Which of an experiment's models the user is given. Validation decides, so that its test score is not flattered."""

from statistics import fmean

import pyarrow as pa
import pyarrow.parquet as pq

from snaketune.config.metrics import Metric, validation_metric
from snaketune.evaluation.classes import score_classes
from snaketune.evaluation.comparison import Totals, compare, totals_of
from snaketune.evaluation.likelihood import score_likelihood
from snaketune.evaluation.transcripts import score_transcripts
from snaketune.workflow.migrations.scores import differ_beyond_interval, lacks_records, was_counted_strictly
from snaketune.workflow.model_cache import has_dropped_weights
from snaketune.workflow.results import ExperimentResults, Result


def choose_champion(results: ExperimentResults) -> Result | None:
    """Gives the best tuned model if it validates better than the untouched one, and None without points.

    If it does not, another point must be measurably better than the untouched one: of many, some are by chance.
    Either way the champion's folder is `Result.model`, and its validation score is `Result.validation`.
    """
    best, untouched = best_tuned(results), results.baseline
    if not best or not untouched or untouched.validation is None or best.rank[0] < untouched.rank[0]:
        return best
    if was_counted_strictly(best, results):
        return best
    better = [point for point in results.points if _is_measurably_better(point, untouched, results)]
    return _best_with_weights(better, results) or untouched


def best_tuned(results: ExperimentResults) -> Result | None:
    """Gives the largest size's best seed, unless a smaller size's is measurably better."""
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
    if lacks_records(rival, other):
        return differ_beyond_interval(rival, other, results)
    change = compare(*(read_validation_totals(each, results.settings.metric) for each in (rival, other)))
    return change is not None and change.verdict == "better"


def read_validation_totals(model: Result, main_metric: str) -> Totals:
    return validation_totals(pq.read_table(model.paths.validation_records), validation_metric(main_metric))


def validation_totals(records: pa.Table, metric: Metric) -> Totals:
    """Counts as training does, in the units of a test set's intervals. `metric` is what training minimizes."""
    if metric in ("wer", "cer"):
        return totals_of(score_transcripts(records, "basic").rows, metric)
    if metric == "perplexity":
        return totals_of(score_likelihood(records).rows, "loss")
    if "answers" not in records.column_names:
        return totals_of(score_classes(records).rows, metric.removesuffix("_shortfall"))
    missed = "answers_with_errors" if metric == "answer_error_rate" else "shortfall"
    by_row = records.group_by("id").aggregate([(missed, "sum"), ("answers", "sum")]).sort_by("id")
    return Totals(metric, by_row[f"{missed}_sum"].to_numpy(), by_row["answers_sum"].to_numpy())
