"""The default search for a rate against a grid of three rates, on real Othello games and on German news.

SNAKETUNE_CORPORA=... python -m benchmarks.rate_search othello|news
"""

import argparse
import os
from contextlib import chdir
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.studies import configure, make
from snaketune.workflow.paths import RESULTS, SUMMARY, ExperimentPaths

_SHAPE = {"n_layer": 2, "n_embd": 64, "n_head": 4, "n_positions": 64, "vocab_size": 64}
STUDIES: dict[str, tuple[dict[str, Any], list[float]]] = {
    "othello": (
        {
            "data": {"source": "games/othello.parquet", "validation_size": 300, "test_size": 1000, "max_rows": 20_000},
            "model": {"architecture": "gpt2", "config": _SHAPE},
            "dataset_size": 2000,
            "percent_sample": [0.0625, 0.125, 0.25, 0.5],
        },
        [1e-3, 3e-3, 1e-2],
    ),
    "news": (
        {
            "data": {"source": "text/deu_news_2020_30K", "validation_size": 48, "test_size": 150},
            "model": {"pretrained": "distilbert/distilgpt2"},
            "dataset_size": 128,
            "percent_sample": [0.25, 1],
        },
        [3e-5, 1e-4, 3e-4],
    ),
}


def print_comparison() -> None:
    scores = (
        pd.read_csv(SUMMARY).query("percent_sample > 0").pivot(index="train_examples", columns="experiment")["value"]
    )
    trials = {name: pd.read_csv(ExperimentPaths(name).trials) for name in ("auto", "grid")}
    rates = {f"{name} rate": each.query("chosen")["train.learning_rate"].to_numpy() for name, each in trials.items()}
    print(scores.assign(ratio=scores["auto"] / scores["grid"], **rates).to_string())
    searched, tried = (each["examples_seen"].sum() for each in trials.values())
    print(f"The search trained on {searched:,} examples, {searched / tried:.2f} of the grid's {tried:,}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    name = parser.parse_args().study
    if "SNAKETUNE_CORPORA" not in os.environ:
        parser.error("SNAKETUNE_CORPORA must name the folder of real corpora")
    settings, rates = STUDIES[name]
    source = Path(os.environ["SNAKETUNE_CORPORA"]).resolve() / settings["data"]["source"]
    auto = settings | {"task": "causal_lm", "data": settings["data"] | {"source": str(source)}, "gpus": 1}
    folder = RESULTS / ".bench" / f"rate_search_{name}"
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        configure({"auto": auto, "grid": {"extends": "auto", "train": {"learning_rate": rates}}})
        make([SUMMARY])
        print_comparison()


if __name__ == "__main__":
    main()
