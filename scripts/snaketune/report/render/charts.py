"""The learning curve and the loss curves, as SVG."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snaketune.evaluation.forecast import REACH, Forecast
from snaketune.report import wording
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.forecast_section import Outlook
from snaketune.report.render import tables

_MEASURED, _FORECAST, _BASELINE, _TARGET = "#0b5cad", "#c75b00", "#5f6670", "#00795c"
_EXTRA_TESTS = ["#a3459b", "#8a6d00", "#2a9bb5", "#7a4a2b"]
_AXIS_NAMES = {"wer": "Word error rate", "cer": "Character error rate", "perplexity": "Perplexity"}
_MEASURED_LABEL = "Test score, 95% interval"
_LOSS_CURVES = 7
_CROWDED = 25
_STYLE: dict[Any, Any] = {
    "svg.hashsalt": "snaketune",  # the same ids in every run
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ebee",
    "legend.frameon": False,
    "legend.fontsize": 9,
}


def learning_curve(curve: Curve, outlook: Outlook) -> bytes:
    with _figure(7.6, 4.3) as figure:
        axes = figure.subplots()
        _draw_points(axes, curve)
        _draw_extra_tests(axes, curve)
        if outlook.forecast:
            _draw_forecast(axes, curve, outlook.forecast, outlook.label)
        if curve.baseline:
            value, low, high = curve.baseline.score(curve.metric)
            axes.axhline(
                value,
                color=_BASELINE,
                linestyle=(0, (6, 3)),
                linewidth=1.2,
                label="Untouched model, 95% interval",
            )
            axes.axhspan(low, high, color=_BASELINE, alpha=0.1, linewidth=0)
        if curve.settings.target:
            axes.axhline(curve.settings.target, color=_TARGET, linestyle=":", label="Target")
        _label_axes(axes, curve, REACH if outlook.forecast else 1)
        entries = zip(*axes.get_legend_handles_labels(), strict=True)
        handles, labels = zip(*sorted(entries, key=lambda entry: entry[1] != _MEASURED_LABEL), strict=True)
        figure.legend(handles, labels, loc="outside lower center", ncols=3)
        return _svg(figure)


def loss_curves(curve: Curve) -> bytes:
    models = [tables.best_of(size) for size in tables.spread_over(curve.sizes, _LOSS_CURVES)]
    panels = {"train_loss": "Training loss", "validation_loss": "Validation loss"}
    if curve.is_speech:
        panels["validation_errors"] = f"Validation {wording.METRIC_NAMES[curve.metric]}"
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.7, len(models))[::-1])
    with _figure(9, 3.3) as figure:
        for axes, (series, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
            is_training = series == "train_loss"
            for model, colour in zip(models, colours, strict=True):
                steps, values = getattr(model.training, series).T
                label = wording.counted(model.examples, curve.noun) if is_training else None
                marker = "o" if len(steps) < (2 if is_training else _CROWDED) else None
                axes.plot(steps, values, color=colour, label=label, linewidth=1.2, marker=marker, markersize=3)
            axes.set_title(title, loc="left", fontsize=10)
            axes.set_xlabel("Step")
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            if series == "validation_errors":
                axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        figure.legend(loc="outside lower center", ncols=_LOSS_CURVES, columnspacing=1.2, handlelength=1.2)
        return _svg(figure)


@contextmanager
def _figure(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def _draw_points(axes: Axes, curve: Curve) -> None:
    if not curve.sizes:
        return
    sizes = [size.examples for size in curve.sizes]
    value, low, high = np.array([size.score for size in curve.sizes]).T
    label = _MEASURED_LABEL
    if len(sizes) > _CROWDED:
        axes.plot(sizes, value, color=_MEASURED, linewidth=1.2, label=label)
        axes.fill_between(sizes, low, high, color=_MEASURED, alpha=0.15, linewidth=0)
    else:
        bars = value - low, high - value
        axes.errorbar(sizes, value, bars, color=_MEASURED, fmt="o-", markersize=5, capsize=3, lw=1.3, label=label)
    repeated = [model for size in curve.sizes if len(size.models) > 1 for model in size.models]
    if repeated:
        beside_the_bar = 1 if len(sizes) > _CROWDED else 1.05
        places = [model.examples * beside_the_bar for model in repeated]
        scores = [model.score(curve.metric).value for model in repeated]
        axes.plot(places, scores, "x", color="#222222", markersize=3.5, markeredgewidth=0.7, label="Single seeds")


def _draw_extra_tests(axes: Axes, curve: Curve) -> None:
    if not curve.sizes:
        return
    for name, colour in zip(sorted(curve.settings.data.extra_tests), _EXTRA_TESTS, strict=False):
        key = f"{name}_{curve.metric}"
        scores = [np.mean([model.score(key).value for model in size.models]) for size in curve.sizes]
        sizes = [size.examples for size in curve.sizes]
        axes.plot(sizes, scores, "s-", color=colour, markersize=3, linewidth=1, label=f"Extra test: {name}")


def _draw_forecast(axes: Axes, curve: Curve, forecast: Forecast, label: str) -> None:
    in_metric = np.vectorize(curve.in_metric)
    measured = np.geomspace(forecast.smallest, forecast.largest, 40)
    fitted = in_metric(forecast.band(measured)[0]).round(6)
    axes.plot(measured, fitted, color=_FORECAST, linewidth=0.7, label="Fitted power law")
    ahead = np.geomspace(forecast.largest, REACH * forecast.largest, 20)
    value, low, high = in_metric(np.array(forecast.band(ahead))).round(6)
    axes.plot(ahead, value, "--", color=_FORECAST, label=f"Forecast: {label}")
    axes.fill_between(ahead, low, high, color=_FORECAST, alpha=0.16, linewidth=0)


def _label_axes(axes: Axes, curve: Curve, reach: int) -> None:
    axes.set_ylabel(f"{_AXIS_NAMES[curve.metric]} (lower is better)")
    bottom, top = axes.dataLim.intervaly
    if curve.is_speech:
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, 0), min(top, _ceiling(curve)))
    elif top > 10 * bottom:
        axes.set(yscale="log", ylabel="Perplexity (log scale, lower is better)")
        _plain_log_ticks(axes.yaxis, top / bottom)
    if not curve.sizes:
        axes.set(xticks=[], xlabel="No trained points")
        return
    smallest, largest = curve.sizes[0], curve.sizes[-1]
    left, right = smallest.examples / 1.3, largest.examples * reach * 1.3
    axes.set(xscale="log", xlim=(left, right), xlabel=f"Training {curve.noun}s (log scale)")
    _plain_log_ticks(axes.xaxis, right / left)
    if right / left < 8:
        axes.set_xticks([size.examples for size in tables.spread_over(curve.sizes, 4)])
    if hours := largest.mean_of_sample("hours") / largest.examples:
        unit, each = ("Hours", hours) if hours * largest.examples >= 1 else ("Minutes", hours * 60)
        above = axes.secondary_xaxis("top", functions=(partial(np.multiply, each), partial(np.multiply, 1 / each)))
        above.set_xlabel(f"{unit} of speech")
        _plain_log_ticks(above.xaxis, right / left)


def _ceiling(curve: Curve) -> float:
    """A looping model's interval can reach thousands of percent. It leaves the frame, or the curve would be flat."""
    keys = [curve.metric, *(f"{name}_{curve.metric}" for name in curve.settings.data.extra_tests)]
    scores = [model.score(key).value for model in curve.models for key in keys]
    if curve.baseline:
        scores.append(curve.baseline.score(curve.metric).value)
    return max(1.5 * max(scores), 1.05)


def _plain_log_ticks(axis: matplotlib.axis.Axis, span: float) -> None:
    decades = math.log10(span)
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1, 3) if decades < 4 else (1,)))
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}")
    axis.set_minor_locator(ticker.NullLocator())
