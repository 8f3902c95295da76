"""The two studies that decide a default: `train.subsample_silence` for Whisper, and Muon for a new masked model.

They run the real workflow on the corpora in SNAKETUNE_CORPORA, in results/.bench/, and resume if interrupted.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from typing import Any

from snaketune import SNAKEFILE
from snaketune.config.load import load_study
from snaketune.evaluation.comparison import average, compare, read_totals
from snaketune.files import read_json
from snaketune.pipeline.paths import RESULTS, ExperimentPaths, ScoredPaths

ALLOWED_RISE = 0.05


def pack(corpora: Path) -> None:
    data = {"source": str(corpora / "speech/kerstin-de"), "language": "de", "validation_size": 2, "test_size": 100}
    unpacked = {
        "task": "speech_seq2seq",
        "data": data | {"extra_tests": {"others": str(corpora / "speech/commonvoice/de")}},
        "model": {"pretrained": "openai/whisper-tiny"},
        # One validation, at the end, so that it chooses no checkpoint.
        "train": {"steps": 32, "eval_steps": 32, "batch_size": 8, "learning_rate": 4e-5, "subsample_silence": False},
        "dataset_size": 256,
        "seed": [0, 1, 2],
        "gpus": 1,
    }
    points = _run(
        {"unpacked": unpacked, "packed": {"extends": "unpacked", "train": {"subsample_silence": True}}}, "unpacked"
    )
    for test_set in ("test", "others"):
        totals = {name: [read_totals(point.test_set(test_set), "wer") for point in points[name]] for name in points}
        for name, seeds in totals.items():
            print(f"{test_set}, {name}: WER {', '.join(f'{seed.value:.2%}' for seed in seeds)}")
        reference = average(totals["unpacked"])
        change = compare(average(totals["packed"]), reference)
        assert change
        rise, low, high = (bound / reference.value for bound in change.estimate)
        verdict = "under" if high < ALLOWED_RISE else "not under"
        print(f"{test_set}: relative rise {rise:+.1%} ({low:+.1%} to {high:+.1%}), {verdict} {ALLOWED_RISE:.0%}")


def muon(corpora: Path) -> None:
    shape = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 4, "intermediate_size": 512}
    shared = {
        "task": "masked_lm",
        "data": {"source": str(corpora / "text/deu_news_20*"), "validation_size": 500, "test_size": 2000},
        "tokenizer": {"vocab_size": 4000},
        "model": {"architecture": "roberta", "config": shape, "max_length": 128},
        "dataset_size": 32_000,
        "gpus": 1,
    }
    experiments = {
        f"{optimizer}_{thousandths}e-3": shared
        | {"train": {"epochs": 1, "optimizer": optimizer, "learning_rate": thousandths / 1000}}
        for optimizer in ("adamw", "muon")
        for thousandths in (1, 3, 9)
    }
    for name, [point] in _run(experiments).items():
        print("{}: perplexity {perplexity:.0f}".format(name, **read_json(point.metrics)))


def _run(experiments: dict[str, Any], with_baseline: str | None = None) -> dict[str, list[ScoredPaths]]:
    Path("config.yaml").write_text(json.dumps({"experiments": experiments}))
    points: dict[str, list[ScoredPaths]] = {
        name: [ExperimentPaths(name).point(point) for point in experiment.points]
        for name, experiment in load_study([Path("config.yaml")], {}).experiments.items()
    }
    if with_baseline:
        points["untouched"] = [ExperimentPaths(with_baseline).baseline]
    targets = [str(point.metrics) for group in points.values() for point in group]
    command = [sys.executable, "-m", "snakemake", *targets, "--snakefile", str(SNAKEFILE)]
    subprocess.run([*command, "--cores", "16", "--resources", "gpu=2"], check=True)
    return points


def main() -> None:
    studies = {"pack": pack, "muon": muon}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    name = parser.parse_args().study
    if "SNAKETUNE_CORPORA" not in os.environ:
        parser.error("SNAKETUNE_CORPORA must name the folder of real corpora")
    corpora, folder = Path(os.environ["SNAKETUNE_CORPORA"]).resolve(), RESULTS / ".bench" / name
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        studies[name](corpora)


if __name__ == "__main__":
    main()
