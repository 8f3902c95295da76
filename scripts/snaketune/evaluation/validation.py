"""A model's records of the validation set, counted as training counts them."""

import pyarrow as pa

from snaketune.config.metrics import Metric
from snaketune.evaluation.classes import score_classes
from snaketune.evaluation.comparison import Totals, totals_of
from snaketune.evaluation.likelihood import score_likelihood
from snaketune.evaluation.transcripts import score_transcripts


def validation_totals(records: pa.Table, metric: Metric) -> Totals:
    """In the units of a test set's intervals. `metric` is what training minimizes; perplexity gives the loss."""
    if metric in ("wer", "cer"):
        return totals_of(score_transcripts(records, "basic").rows, metric)
    if metric == "perplexity":
        return totals_of(score_likelihood(records).rows, "loss")
    if "answers" not in records.column_names:
        return totals_of(score_classes(records).rows, metric.removesuffix("_shortfall"))
    missed = "answers_with_errors" if metric == "answer_error_rate" else "shortfall"
    by_row = records.group_by("id").aggregate([(missed, "sum"), ("answers", "sum")]).sort_by("id")
    return Totals(metric, by_row[f"{missed}_sum"].to_numpy(), by_row["answers_sum"].to_numpy())
