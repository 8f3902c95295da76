"""A whole curve to its test scores: snaketune with its defaults, against a script with the Trainer.

Both start as new processes, from the same prepared samples. Run as a module, this is that script.
"""

import copy
import json
import math
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

from benchmarks.speed import races, trainer
from benchmarks.studies import make
from snaketune.config.experiment import Experiment
from snaketune.config.load import load_study
from snaketune.hardware.gpus import visible_gpus
from snaketune.store.rows import IGNORED_LABEL, Rows
from snaketune.tasks.inputs import padded
from snaketune.utils.files import read_json, remove
from snaketune.workflow.model_cache import SCORINGS, TRAININGS
from snaketune.workflow.paths import CACHE, ExperimentPaths, pool_part

RATES = (1e-3, 3e-3, 1e-2)
_PATIENCE, _FEWEST_STEPS_BETWEEN_VALIDATIONS = 3, 20


def curve(name: str, experiment: Experiment) -> races.Row:
    facts = races.survey(name, races.with_train(experiment, learning_rate=RATES[0]))
    points = [ExperimentPaths(name).point(each) for each in experiment.points]
    for earlier in (CACHE / TRAININGS, CACHE / SCORINGS, *(point.published.model for point in points)):
        remove(earlier)
    with _measured() as ours:
        make(point.metrics for point in points)
    with _measured() as theirs:
        command = [sys.executable, "-m", __name__, name, facts["precision"]]
        scores = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
    ours["perplexities"] = " ".join(f"{read_json(point.metrics)['perplexity']:.2f}" for point in points)
    theirs["perplexities"] = " ".join(f"{score:.2f}" for score, _ in scores)
    theirs["settings"] = "rates " + " ".join(f"{rate:g}" for _, rate in scores)
    row = {"case": name, "versus": "tuned", "ratio": round(theirs["seconds"] / ours["seconds"], 2)}
    machine = {key: facts[key] for key in ("precision", "device")}
    return row | ours | {f"baseline_{key}": value for key, value in theirs.items()} | machine


@contextmanager
def _measured() -> Iterator[dict[str, Any]]:
    """Gives the seconds, and the share of them in which the GPU ran some kernel."""
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
    query += [f"--id={gpu.uuid}" for gpu in visible_gpus()[:1]]
    watcher = subprocess.Popen(query, stdout=subprocess.PIPE, text=True) if torch.cuda.is_available() else None
    figures: dict[str, Any] = {}
    start = time.perf_counter()
    try:
        yield figures
    finally:
        figures["seconds"] = round(time.perf_counter() - start, 1)
        if watcher:
            watcher.terminate()
            figures["busy_share"] = round(mean(map(int, watcher.communicate()[0].split())) / 100, 2)


class _StopEarly(TrainerCallback):
    """It keeps the best weights in memory, which is faster than the checkpoints that EarlyStoppingCallback needs."""

    def __init__(self) -> None:
        self.loss, self.weights, self._since = math.inf, {}, 0

    def on_evaluate(self, _arguments: Any, _state: Any, control: Any, metrics: Any, model: Any, **_: Any) -> None:
        self._since += 1
        if metrics["eval_loss"] < self.loss:
            self.loss, self.weights, self._since = metrics["eval_loss"], copy.deepcopy(model.state_dict()), 0
        control.should_training_stop = self._since >= _PATIENCE


def _script(name: str, precision: str) -> list[tuple[float, float]]:
    """Gives each point's test perplexity, and the rate that validation chose."""
    experiment, paths = load_study([Path("config.yaml")], {}).experiments[name], ExperimentPaths(name)

    def ids_of(part: str) -> torch.Tensor:
        rows = Rows(paths.rows(part))
        return torch.from_numpy(padded(rows.cells("input_ids", np.arange(len(rows))), IGNORED_LABEL))

    def collate(rows: Any) -> dict[str, torch.Tensor]:
        labels = torch.stack(list(rows))
        return {"input_ids": labels.clamp(min=0), "labels": labels}

    def trained(rows: torch.Tensor, rate: float) -> _StopEarly:
        batch_size, stopping = experiment.train.batch_size, _StopEarly()
        arguments = TrainingArguments(
            **trainer.common_arguments(name),
            num_train_epochs=1000,
            per_device_train_batch_size=batch_size,
            per_device_eval_batch_size=len(validation),
            learning_rate=rate,
            lr_scheduler_type="constant_with_warmup",
            warmup_steps=_FEWEST_STEPS_BETWEEN_VALIDATIONS,
            weight_decay=experiment.train.weight_decay,
            eval_strategy="steps",
            eval_steps=max(_FEWEST_STEPS_BETWEEN_VALIDATIONS, len(rows) // batch_size),
            prediction_loss_only=True,
            bf16=precision == "bf16",
            fp16=precision == "fp16",
            save_strategy="no",
            logging_strategy="no",
            logging_nan_inf_filter=False,
        )
        Trainer(copy.deepcopy(new), arguments, collate, list(rows), list(validation), callbacks=[stopping]).train()
        return stopping

    pool, validation, test = map(ids_of, (pool_part(experiment.dataset_size[0]), "validation", "test"))
    new, scores = trainer.load(name, experiment), []
    for point in experiment.points:
        rows = pool[np.load(paths.point(point).sample_rows).astype(np.int64)]
        best, rate = min(((trained(rows, rate), rate) for rate in RATES), key=lambda pair: pair[0].loss)
        model = copy.deepcopy(new).to(next(iter(best.weights.values())).device).eval()
        model.load_state_dict(best.weights)
        with torch.no_grad():
            scores.append((math.exp(model(**collate(test.to(model.device))).loss.item()), rate))
    return scores


if __name__ == "__main__":
    print(json.dumps(_script(*sys.argv[1:])))
