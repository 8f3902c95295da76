"""Draws docs/othello-curve.svg: the forecast from five tuned sizes, against a sixth that is four times the last.

It runs the real workflow on the games in SNAKETUNE_CORPORA, in results/.bench/othello, and resumes if interrupted.
"""

import json
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from snaketune import SNAKEFILE
from snaketune.utils.files import read_json
from snaketune.workflow.paths import RESULTS, SUMMARY, ExperimentPaths

SIZES = [125, 250, 500, 1000, 2000]
FIGURE = Path(__file__).resolve().parents[1] / "docs" / "othello-curve.svg"
_STYLE = {"svg.hashsalt": "snaketune", "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


def run_study(games: Path) -> None:
    shape = {"n_layer": 2, "n_embd": 64, "n_head": 4, "n_positions": 64, "vocab_size": 64}
    five = {
        "task": "causal_lm",
        "data": {"source": str(games), "validation_size": 200, "test_size": 2000},
        "model": {"architecture": "gpt2", "config": shape},
        "train": {"epochs": "auto", "batch_size": 32, "learning_rate": [3e-3, 1e-2, 3e-2], "dropout": 0},
        "dataset_size": SIZES,
        "gpus": 1,
    }
    # It takes longer than the five together, so it gets only the rate that most of them choose.
    sixth = {"extends": "five", "dataset_size": 4 * SIZES[-1], "train": {"learning_rate": 3e-3}}
    experiments = {"five": five, "sixth": sixth}
    Path("config.yaml").write_text(json.dumps({"experiments": experiments}))
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(SNAKEFILE)]
    subprocess.run([*command, "--cores", "16", "--resources", "gpu=2"], check=True)


def draw(measured: list[float], forecast: dict[str, dict[str, float]]) -> None:
    *five, sixth = measured
    ahead = [SIZES[-1] * times for times in (1, 2, 4)]
    value, low, high = (
        [five[-1], forecast["at_double"][key], forecast["at_quadruple"][key]] for key in ("value", "low", "high")
    )
    print(f"Forecast {value[-1]:.2f} ({low[-1]:.2f} to {high[-1]:.2f}) from {five[-1]:.2f}; measured {sixth:.2f}")
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.6, 4), layout="constrained")
        axes = figure.subplots()
        axes.plot(SIZES, five, "o-", color="#0b5cad", label="Measured, each size tuned")
        axes.plot(ahead, value, "--", color="#c75b00", label="Forecast from those five")
        axes.fill_between(ahead, low, high, color="#c75b00", alpha=0.16, linewidth=0, label="Forecast's 95% band")
        axes.plot(ahead[-1], sixth, "D", color="#222222", label="Measured at four times the data")
        axes.set(title="A small GPT-2 on Othello tournament games", xscale="log", ylim=(0, None))
        axes.set(xlabel="Training games (log scale)", ylabel="Test perplexity (lower is better)")
        ticks = [*SIZES, *ahead[1:]]
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.minorticks_off()
        axes.legend()
        figure.savefig(FIGURE, metadata={"Date": None})


def main() -> None:
    if "SNAKETUNE_CORPORA" not in os.environ:
        sys.exit("SNAKETUNE_CORPORA must name the folder of real corpora")
    games, folder = (
        Path(os.environ["SNAKETUNE_CORPORA"]).resolve() / "games/othello.parquet",
        RESULTS / ".bench/othello",
    )
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        run_study(games)
        measured = pd.read_csv(SUMMARY).sort_values("train_examples")["value"].tolist()
        draw(measured, read_json(ExperimentPaths("five").forecast))


if __name__ == "__main__":
    main()
