"""The names of metrics, and which way each is better."""

import re

from snaketune.utils.user_code import FUNCTION_PATTERN

Metric = str
ERROR_RATES = ("wer", "cer")
BUILT_IN = ("chrf", "rouge_l", "token_f1", "json_fields")
"""What `evaluate.metrics` can name besides a function."""
_TAKEN = re.compile(
    r"[wc]er(_raw|_greedy)?|perplexity|loss|bits_per_byte|token_accuracy|exact_match|macro_f1|unavailable"
    r"|(substitution|deletion|insertion)(s|_rate)|(test|train|interval|long_form)_.*|.*_(low|high|hypotheses|shortfall)"
)


def rises(metric: Metric) -> bool:
    """Such a score goes from 0 to 1. Validation and the forecast follow its shortfall, which falls like the others."""
    return metric not in (*ERROR_RATES, "perplexity")


def validation_metric(metric: Metric) -> Metric:
    """What training minimizes on validation for a main metric."""
    if metric == "exact_match":
        return "answer_error_rate"
    return f"{metric}_shortfall" if rises(metric) else metric


def validated(scores: dict[str, float] | None, metric: Metric) -> float | None:
    """Of a validation's scores, the one that stands for the main metric, in its terms."""
    value = (scores or {}).get(validation_metric(metric))
    return 1 - value if value is not None and rises(metric) else value


def checked_metrics(metrics: dict[str, str]) -> dict[str, str]:
    for name, source in metrics.items():
        if _TAKEN.fullmatch(name) or not name[0].isalpha():
            raise ValueError(f"{name} is taken by metrics.json, or starts with no letter: choose another name")
        if source not in BUILT_IN and not re.fullmatch(FUNCTION_PATTERN, source):
            raise ValueError(f"{source} is neither file.py:function nor one of {', '.join(BUILT_IN)}")
    return metrics
