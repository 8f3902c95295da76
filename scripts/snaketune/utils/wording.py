"""Numbers and lists as a reader says them. Standard library only."""

import math
from collections.abc import Sequence

_METRIC_NAMES = {
    "wer": "WER",
    "cer": "CER",
    "exact_match": "exact match",
    "macro_f1": "macro F1",
    "chrf": "chrF",
    "rouge_l": "ROUGE-L",
    "token_f1": "token F1",
    "json_fields": "JSON field accuracy",
}
_LISTED = 6


def metric_name(metric: str) -> str:
    is_plain = metric in ("perplexity", "accuracy") or metric.endswith("score")
    return _METRIC_NAMES.get(metric, metric if is_plain else f"{metric} score")


def score(value: float, metric: str) -> str:
    if metric != "perplexity":
        return f"{value:.2%}" if 0 < value < 0.01 else f"{value:.1%}"
    if value >= 1e7:
        return f"{value:.1e}"
    return f"{value:,.{2 if value < 100 else 1 if value < 1000 else 0}f}"


def a_score_of(metric: str) -> str:
    name = metric_name(metric)
    return f"{'an' if name[0].lower() in 'aeio' else 'a'} {name} of"


def span(low: float, high: float, metric: str) -> str:
    return f"{score(low, metric)} to {score(high, metric)}"


def change(amount: float, metric: str) -> str:
    """Gives a difference of error rates in points, or one of losses as the change of perplexity."""
    percent, unit = (100 * math.expm1(min(amount, 20)), "%") if metric == "perplexity" else (100 * amount, "")
    return f"{percent:+,.{2 if 0 < abs(percent) < 0.1 else 1}f}{unit}".replace("-", "−")


def size_of_change(amount: float, metric: str) -> str:
    """Gives a change without its sign, for a sentence that says the direction."""
    return change(amount, metric).lstrip("+−")


def share(fraction: float) -> str:
    """Gives words such as `0.4%`, `5%` or `23%`."""
    return f"{100 * fraction:.{1 if fraction < 0.1 else 0}f}".removesuffix(".0") + "%"


def money(amount: float) -> str:
    """The amount is in the currency of the config's price, which is not named."""
    return f"{amount:.2f}" if 0 < amount < 10 else f"{float(f'{amount:.3g}'):,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("es" if noun.endswith("ss") else "s") * (count != 1)


def roughly(count: float) -> str:
    return f"{round(float(f'{count:.2g}')):,}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3570 else f"{seconds / 3600:,.1f} h"


def file_size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.{int(count < 1e7)}f} MB"


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """Gives lines with the first column at the left, and the others at the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for name, *cells in table]


def listed(items: Sequence[str]) -> str:
    if len(items) > _LISTED:
        items = [*items[: _LISTED - 1], f"{len(items) - _LISTED + 1} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"
