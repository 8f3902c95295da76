"""Draws docs/othello-curve.svg: the forecast from five measured sizes, against the sixth.

python benchmarks/othello_figure.py

docs/metrics.md describes the trainings that gave these points.
"""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from snaketune.evaluation.forecast import Forecast, Measurements

PERPLEXITIES = {2089: 23.99, 4178: 18.06, 8357: 11.37, 16714: 8.58, 33428: 7.44}
ALL_GAMES, PERPLEXITY_OF_ALL = 133_715, 6.24
_STYLE = {"svg.hashsalt": "snaketune", "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


def main() -> None:
    forecast = Forecast(Measurements({games: [np.log(value)] for games, value in PERPLEXITIES.items()}))
    ahead = np.geomspace(max(PERPLEXITIES), ALL_GAMES, 20)
    value, low, high = np.exp(forecast.band(ahead)).round(4)
    print(f"Forecast {value[-1]:.2f} ({low[-1]:.2f} to {high[-1]:.2f}), measured {PERPLEXITY_OF_ALL}")
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.6, 4), layout="constrained")
        axes = figure.subplots()
        axes.plot(list(PERPLEXITIES), list(PERPLEXITIES.values()), "o-", color="#0b5cad", label="Measured")
        axes.plot(ahead, value, "--", color="#c75b00", label="Forecast from those five")
        axes.fill_between(ahead, low, high, color="#c75b00", alpha=0.16, linewidth=0, label="Forecast's 95% band")
        axes.plot(ALL_GAMES, PERPLEXITY_OF_ALL, "D", color="#222222", label="Measured at four times the data")
        axes.set(title="A small GPT-2 on Othello tournament games", xscale="log", ylim=(0, None))
        axes.set(xlabel="Training games (log scale)", ylabel="Test perplexity (lower is better)")
        ticks = [2000, 5000, 10_000, 20_000, 50_000, 100_000]
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.legend()
        figure.savefig(Path(__file__).parents[1] / "docs" / "othello-curve.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
