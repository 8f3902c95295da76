"""How often the forecast's band holds on real speech curves: forecast from 16 to 128 clips, and measured at 512.

SNAKETUNE_CORPORA=... python -m benchmarks.speech_bands

Each seed is a curve of its own, as a user with one seed has it. It runs in results/.bench/, and resumes if interrupted.
"""

import argparse
import os
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.studies import run
from snaketune.evaluation.comparison import read_totals
from snaketune.evaluation.forecast.bands import Forecast, forecast_models
from snaketune.utils.files import read_json
from snaketune.workflow.paths import RESULTS, ExperimentPaths, ScoredPaths

KNOWN, MEASURED = (16, 32, 64, 128), 512
# One validation, at the end: searching for a length and a rate at every point would cost three times as much.
MODELS: dict[str, dict[str, Any]] = {
    "whisper": {
        "task": "speech_seq2seq",
        "model": {"pretrained": "openai/whisper-tiny"},
        "train": {"epochs": 3, "learning_rate": 2e-5, "eval_steps": 1000},
    },
    "wav2vec2": {
        "task": "speech_ctc",
        "model": {"pretrained": "facebook/wav2vec2-base-960h"},
        "train": {"epochs": 1, "batch_size": 8, "learning_rate": 1e-4, "eval_steps": 1000},
    },
}


def cases(name: str, points: list[ScoredPaths]) -> Iterator[dict[str, Any]]:
    runs = {point: read_json(point.root / "run.json") for point in points}
    at = {(each["point"]["seed"], each["train_examples"]): point.root for point, each in runs.items()}
    for measure in ("wer", "cer"):
        untouched = read_totals(ExperimentPaths(name).baseline.root, measure)
        for seed in sorted({seed for seed, _ in at}):
            curve = {size: read_totals(at[seed, size], measure) for size in (*KNOWN, MEASURED)}
            found = forecast_models({size: [curve[size]] for size in KNOWN}, untouched)
            band = found.at(MEASURED)._asdict() if isinstance(found, Forecast) else {}
            scores = {0: untouched.value} | {size: totals.value for size, totals in curve.items()}
            yield {"model": name, "measure": measure, "seed": seed} | scores | band


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if "SNAKETUNE_CORPORA" not in os.environ:
        parser.error("SNAKETUNE_CORPORA must name the folder of real corpora")
    source = Path(os.environ["SNAKETUNE_CORPORA"]).resolve() / "speech/speechocean"
    shared = {
        "data": {"source": str(source), "language": "en", "validation_size": 8, "test_size": 200},
        "evaluate": {"precision": "auto"},
        "dataset_size": MEASURED,
        "percent_sample": [size / MEASURED for size in (*KNOWN, MEASURED)],
        "seed": list(range(options.seeds)),
        "gpus": 1,
    }
    folder, rows = RESULTS / ".bench" / "speech_bands", []
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        for name in options.models:
            rows += cases(name, run({name: shared | MODELS[name]}, with_baseline=name)[name])
    table = pd.DataFrame(rows)
    table["held"] = table[MEASURED].between(table["low"], table["high"])
    table["band"] = (table["high"] - table["low"]) / table[MEASURED]
    print(table.round(3).to_string(index=False))
    given = table["band"].dropna()
    print(f"{len(given)} of {len(table)} got a forecast, and {table['held'].sum()} of those held.")
    print(
        f"The band is {given.min():.0%} to {given.max():.0%} of the measured value, {given.median():.0%} in the median."
    )


if __name__ == "__main__":
    main()
