"""The studies behind the figures on quality: two that decide a default, and those of `speech`.

They run the real workflow on the corpora in SNAKETUNE_CORPORA, in results/.bench/, and resume if interrupted.
"""

import argparse
import os
from contextlib import chdir
from pathlib import Path

from benchmarks import speech
from benchmarks.studies import run
from snaketune.evaluation.comparison import average, compare, read_totals
from snaketune.utils.files import read_json
from snaketune.workflow.paths import RESULTS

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
    points = run(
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
    for name, [point] in run(experiments).items():
        print("{}: perplexity {perplexity:.0f}".format(name, **read_json(point.metrics)))


def main() -> None:
    studies = {study.__name__: study for study in (pack, muon, *speech.STUDIES)}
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
