"""The learning curve, compared experiments and the loss curves."""

import io
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snaketune.evaluation.forecast.bands import HORIZON
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.flaws import flaw_name
from snaketune.report.analysis.forecast_section import ForecastSection
from snaketune.report.analysis.training import Training
from snaketune.report.render import provenance, tables
from snaketune.utils import wording

_MEASURED, _FORECAST, _BASELINE, _TARGET = "#0b5cad", "#c75b00", "#5f6670", "#00795c"
_EXTRA_TESTS = ["#a3459b", "#8a6d00", "#2a9bb5", "#7a4a2b"]
_AXIS_NAMES = {"wer": "Word error rate", "cer": "Character error rate", "chrf": "chrF"}
_MEASURED_LABEL = "Test score, 95% interval"
_BAND_LABEL = "Forecast's 95% band"
_LOSS_CURVES = 7
_NARROW_INCHES = 3.7
"""About a phone's width, so that the labels keep their size there."""
_TITLE_LETTERS_PER_INCH = 10
_UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
_CROWDED = 25
_RETURN: dict[str, Any] = {"linestyle": ":", "linewidth": 1, "marker": "D", "markersize": 5, "markerfacecolor": "white"}
_STYLE: dict[Any, Any] = {
    "svg.hashsalt": "snaketune",  # the same ids in every run
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # a name may hold dollar signs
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


@dataclass(frozen=True)
class Chart:
    title: str
    narrow_svg: bytes
    files: dict[str, bytes]
    """The files stand under their suffixes."""


def learning_curve(section: ForecastSection) -> Chart:
    curve = section.curve

    def draw(figure: Figure, is_narrow: bool) -> None:
        axes = figure.subplots()
        _draw_points(axes, curve, _MEASURED, _MEASURED_LABEL)
        _draw_seeds(axes, curve)
        _draw_greedy(axes, curve)
        _draw_extra_tests(axes, curve)
        _draw_forecast(axes, section, _FORECAST, f"Forecast: {section.label}", _BAND_LABEL)
        if curve.baseline:
            value, low, high = curve.baseline.score(curve.metric)
            label = f"{curve.baseline_name.removeprefix('the ').capitalize()}, 95% interval"
            axes.axhline(value, color=_BASELINE, linestyle=(0, (6, 3)), linewidth=1.2, label=label)
            axes.axhspan(low, high, color=_BASELINE, alpha=0.1, linewidth=0)
        for (name, totals), colour in zip(curve.external.items(), cycle(_EXTRA_TESTS[::-1])):
            label = f"System: {wording.shortened(name, 24)}"
            axes.axhline(curve.in_metric(totals.value), color=colour, linestyle="-.", linewidth=1.2, label=label)
        if curve.settings.target:
            axes.axhline(curve.settings.target, color=_TARGET, linestyle=":", label="Target")
        _label_axes(axes, [section], is_narrow)
        entries = sorted(zip(*axes.get_legend_handles_labels(), strict=True), key=lambda e: e[1] != _MEASURED_LABEL)
        figure.legend(*zip(*entries, strict=True), loc="outside lower center", ncols=1 if is_narrow else 3)

    title = f"{curve.name}: test {curve.metric_name} by amount of training data"
    return _chart(title, [curve], draw, (8, 4.7), 5.3, tables.curves_as_csv([section]))


def comparison(sections: Sequence[ForecastSection]) -> Chart:
    """Draws experiments that share a test set, each with at least one point."""

    def draw(figure: Figure, is_narrow: bool) -> None:
        axes = figure.subplots()
        handles: list[Artist] = []
        names = []
        for section, colour, marker in zip(sections, cycle([_MEASURED, _FORECAST, *_EXTRA_TESTS]), cycle("os^Dv")):
            _draw_points(axes, section.curve, colour, None, marker)
            _draw_forecast(axes, section, colour, None, None)
            handles += axes.plot([], [], color=colour, marker=marker, markersize=5, linewidth=1.3)
            flaw = flaw_name(section.curve)
            names.append(wording.shortened(section.curve.name, 32) + f" ({flaw})" * bool(flaw))
        if any(section.forecast for section in sections):
            handles += [
                *axes.plot([], [], "--", color=_BASELINE),
                axes.fill_between([], [], color=_BASELINE, alpha=0.16),
            ]
            names += ["Forecast", _BAND_LABEL]
        _label_axes(axes, sections, is_narrow)
        figure.legend(handles, names, loc="outside lower center", ncols=1 if is_narrow else 3)

    title = f"Test {sections[0].curve.metric_name} of each experiment, with 95% intervals"
    curves, count = [section.curve for section in sections], len(sections)
    return _chart(title, curves, draw, (8, 4.5 + 0.07 * count), 4.7 + 0.2 * count, tables.curves_as_csv(sections))


def loss_curves(curve: Curve) -> Chart:
    models = [tables.best_of(size) for size in tables.spread_over(curve.sizes, _LOSS_CURVES)]
    titles = {
        "train_loss": "Training loss",
        "validation_loss": "Validation loss",
        "validation_errors": f"Validation {curve.shortfall if curve.rises else curve.metric_name}",
        "validation_token_errors": "Validation token error rate",
    }
    panels = {
        series: title
        for series, title in titles.items()
        if series.endswith("loss") or any(len(getattr(model.training, series)) for model in models)
    }
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.7, len(models))[::-1])

    def draw(figure: Figure, is_narrow: bool) -> None:
        grid = (len(panels), 1) if is_narrow else (1, len(panels))
        for axes, (series, title) in zip(figure.subplots(*grid), panels.items(), strict=True):
            for model, colour in zip(models, colours, strict=True):
                label = wording.counted(model.examples, curve.noun) if series == "train_loss" else None
                _draw_course(axes, model.training, series, colour, label)
            axes.set(xlabel="Step", ylabel=title)
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            if series.endswith("errors"):
                axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        if any(model.training.returned for model in models):
            axes.plot([], [], color=_BASELINE, label="Back to best weights", **_RETURN)
        columns = 2 if is_narrow else _LOSS_CURVES - 1
        figure.legend(loc="outside lower center", ncols=columns, columnspacing=1.2, handlelength=1.2)

    title = f"{curve.name}: training by step"
    return _chart(title, [curve], draw, (9, 3.7), 1.4 + 1.9 * len(panels), tables.losses_as_csv(models))


def _draw_course(axes: Axes, training: Training, series: str, colour: Any, label: str | None) -> None:
    steps, values = getattr(training, series).T
    marker = "o" if len(steps) < (2 if series == "train_loss" else _CROWDED) else None
    style: dict[str, Any] = {"color": colour, "linewidth": 1.2, "marker": marker, "markersize": 3}
    if not training.returned or series == "train_loss" or not len(steps):
        axes.plot(steps, values, label=label, **style)
        return
    # The line is broken, since the run goes on from the score of its best weights.
    at, best_step = training.returned
    best, after = np.interp(best_step, steps, values), steps > at
    axes.plot(steps[~after], values[~after], **style)
    axes.plot([at, *steps[after]], [best, *values[after]], **style)
    axes.plot([best_step, at], [best, best], color=colour, markevery=[1], **_RETURN)


def _chart(
    title: str,
    curves: list[Curve],
    draw: Callable[[Figure, bool], None],
    inches: tuple[float, float],
    narrow_height: float,
    csv: str,
) -> Chart:
    def figure_of(width: float, height: float) -> Figure:
        figure = Figure(figsize=(width, height), layout="constrained")
        lines = (
            textwrap.fill(text, int(_TITLE_LETTERS_PER_INCH * width), break_on_hyphens=False)
            for text in (title, provenance.caption(curves))
        )
        figure.suptitle("\n".join(lines), fontsize=10.5, linespacing=1.4)
        draw(figure, width == _NARROW_INCHES)
        # The layout is most of the cost of saving, and is the same for every format.
        figure.draw_without_rendering()
        figure.set_layout_engine(None)
        return figure

    with matplotlib.rc_context(_STYLE):
        wide = figure_of(*inches)
        files = {suffix: _saved(wide, suffix) for suffix in _UNDATED}
        return Chart(title, _saved(figure_of(_NARROW_INCHES, narrow_height), "svg"), files | {"csv": csv.encode()})


def _saved(figure: Figure, suffix: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=suffix, dpi=150, metadata=_UNDATED[suffix])
    return file.getvalue()


def _draw_points(axes: Axes, curve: Curve, colour: str, label: str | None, marker: str = "o") -> None:
    if not curve.sizes:
        return
    sizes = [size.examples for size in curve.sizes]
    value, low, high = np.array([size.score for size in curve.sizes]).T
    if len(sizes) > _CROWDED:
        axes.plot(sizes, value, color=colour, linewidth=1.2, label=label)
        axes.fill_between(sizes, low, high, color=colour, alpha=0.15, linewidth=0)
    else:
        bars = value - low, high - value
        axes.errorbar(sizes, value, bars, color=colour, fmt=f"{marker}-", markersize=5, capsize=3, lw=1.3, label=label)


def _draw_seeds(axes: Axes, curve: Curve) -> None:
    if repeated := [model for size in curve.sizes if len(size.models) > 1 for model in size.models]:
        beside_the_bar = 1 if len(curve.sizes) > _CROWDED else 1.05
        places = [model.examples * beside_the_bar for model in repeated]
        scores = [model.score(curve.metric).value for model in repeated]
        axes.plot(places, scores, "x", color="#222222", markersize=3.5, markeredgewidth=0.7, label="Single seeds")


def _draw_greedy(axes: Axes, curve: Curve) -> None:
    if points := [(size.examples, score.value) for size in curve.sizes if (score := curve.greedy(size))]:
        style: dict[str, Any] = {"color": _MEASURED, "markerfacecolor": "white", "markersize": 4, "linewidth": 1}
        axes.plot(*zip(*points, strict=True), "o:", label="Without the language model", **style)


def _draw_extra_tests(axes: Axes, curve: Curve) -> None:
    if not curve.sizes:
        return
    for name, colour in zip(sorted(curve.settings.data.extra_tests), _EXTRA_TESTS, strict=False):
        key = f"{name}_{curve.metric}"
        scores = [np.mean([model.score(key).value for model in size.models]) for size in curve.sizes]
        sizes = [size.examples for size in curve.sizes]
        axes.plot(sizes, scores, "s-", color=colour, markersize=3, linewidth=1, label=f"Extra test: {name}")


def _draw_forecast(axes: Axes, section: ForecastSection, colour: str, label: str | None, band: str | None) -> None:
    if not (forecast := section.forecast):
        return
    ahead = np.geomspace(forecast.largest, HORIZON * forecast.largest, 20)
    value, low, high = np.vectorize(section.curve.in_metric)(forecast.band(ahead)).round(6)
    axes.plot(ahead, value, "--", color=colour, label=label)
    axes.fill_between(ahead, low, high, color=colour, alpha=0.16, linewidth=0, label=band)


def _label_axes(axes: Axes, sections: Sequence[ForecastSection], is_narrow: bool) -> None:
    curves = [section.curve for section in sections]
    curve = curves[0]
    name = _AXIS_NAMES.get(curve.metric, curve.metric_name[0].upper() + curve.metric_name[1:])
    axes.set_ylabel(f"{name} ({'higher' if curve.rises else 'lower'} is better)")
    bottom, top = axes.dataLim.intervaly
    if curve.measure != "loss":
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, 0), min(top, max(map(_ceiling, curves))))
    elif top > 10 * bottom:
        axes.set(yscale="log", ylabel="Perplexity (log scale, lower is better)")
        _plain_log_ticks(axes.yaxis, top / bottom)
    if not curve.sizes:
        axes.set(xticks=[], xlabel="No trained points")
        return
    left = min(each.sizes[0].examples for each in curves) / 1.3
    right = max(each.curve.sizes[-1].examples * (HORIZON if each.forecast else 1) for each in sections) * 1.3
    axes.set(xscale="log", xlim=(left, right), xlabel=f"Training {curve.noun}s (log scale)")
    # Half the width holds the ticks of half as many decades.
    crowding = (right / left) ** (2 if is_narrow else 1)
    _plain_log_ticks(axes.xaxis, crowding)
    if right / left < 8:
        axes.set_xticks([size.examples for size in tables.spread_over(curve.sizes, 3 if is_narrow else 4)])
    if len(curves) == 1:  # The rows of different experiments may differ in length.
        _add_axis_of_amounts(axes, curve, crowding)


def _add_axis_of_amounts(axes: Any, curve: Curve, crowding: float) -> None:
    """The axis goes below the chart if the config gives its sizes in that unit, and then the rows go above."""
    unit = curve.unit or ("h" if curve.hours(curve.sizes[-1].examples) >= 1 else "min")
    if not (each := curve.in_unit(1, unit)):
        return
    functions = (partial(np.multiply, each), partial(np.multiply, 1 / each))
    amounts = axes.secondary_xaxis("bottom" if curve.unit else "top", functions=functions)
    amounts.set_xlabel({"h": "Hours of speech", "min": "Minutes of speech", "tokens": "Training tokens"}[unit])
    _plain_log_ticks(amounts.xaxis, crowding * (10 if unit == "tokens" else 1))  # Their labels are longer.
    if curve.unit:
        axes.xaxis.tick_top()
        axes.xaxis.set_label_position("top")


def _ceiling(curve: Curve) -> float:
    """A looping model's interval can reach thousands of percent. It leaves the frame, or the curve would be flat."""
    if curve.rises:
        return 1.02
    keys = [curve.metric, *(f"{name}_{curve.metric}" for name in curve.settings.data.extra_tests)]
    scores = [model.score(key).value for model in curve.models for key in keys]
    scores += [score.value for size in curve.sizes if (score := curve.greedy(size))]
    scores += [totals.value for totals in curve.external.values()]
    if curve.baseline:
        scores.append(curve.baseline.score(curve.metric).value)
    return max(1.5 * max(scores), 1.05)


def _plain_log_ticks(axis: matplotlib.axis.Axis, span: float) -> None:
    decades = math.log10(span)
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1, 3) if decades < 4 else (1,)))
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}")
    axis.set_minor_locator(ticker.NullLocator())
