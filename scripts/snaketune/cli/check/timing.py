"""Preparing the data as a run would, and timing a few steps and some scoring of each experiment."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from snaketune import SNAKEFILE
from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.config.train import PerformanceSettings
from snaketune.config.value_lists import combinations
from snaketune.hardware.gpus import visible_gpus
from snaketune.labelling.teacher import Teacher
from snaketune.launch.budget import Budget
from snaketune.launch.leases import lease
from snaketune.launch.placement import Placement
from snaketune.launch.ranks import launch
from snaketune.planning.recovery import PREPARING_VARIABLE
from snaketune.store.rows import Rows
from snaketune.training.pilots import with_first_rate
from snaketune.training.requests import Request
from snaketune.utils.console import output_to, start_logging
from snaketune.utils.digests import files_in
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.adapter_folder import is_adapter
from snaketune.workflow.params import (
    EvaluateParams,
    PseudoLabelParams,
    TrainParams,
    corpus_metric,
    long_form_of,
    part_of,
)
from snaketune.workflow.paths import CACHE, ExperimentPaths, TrainingPaths
from snaketune.workflow.prepared import pretrained_folder
from snaketune.workflow.records import TrainingTimes
from snaketune.workflow.runtime import Runtime

_NEVER = 10**9


@dataclass(frozen=True)
class Timing:
    training: TrainingTimes | None
    """None for an experiment of the baseline alone."""
    scoring_seconds: float
    """Of one model on all test sets, loading included."""
    import_seconds: float
    """Of torch and transformers, by which the jobs' other fixed costs are judged."""
    model_bytes: int = 0
    base_bytes: int = 0
    """Of the checkpoint that goes with a champion that is only an adapter."""
    labelling_seconds: float = 0
    """Of one teacher on all unlabelled rows."""


def prepare_data(files: list[Path], experiments: dict[str, Experiment], budget: Budget) -> None:
    targets = [ExperimentPaths(name).audit for name in experiments]
    targets += [ExperimentPaths(name).point(at).sample_rows for name, each in experiments.items() for at in each.points]
    for name, each in experiments.items():
        if each.train.pseudo_labels and each.points:
            paths = ExperimentPaths(name)
            targets += [paths.unlabelled, *[paths.download("teacher")] * bool(each.named_teacher)]
    options = ["--cores", budget.cores, "--resources", f"gpu={budget.gpus}", "--quiet", "all", "--configfile", *files]
    command = [sys.executable, "-m", "snakemake", *targets, "--snakefile", SNAKEFILE, *options]
    environment = os.environ | {PREPARING_VARIABLE: "1"}
    # Without targets it would run the whole study.
    if targets and subprocess.run(list(map(str, command)), env=environment, check=False).returncode:
        raise UserError("The data could not be prepared, so there is no estimate.")


def sample_rows(name: str, experiment: Experiment) -> dict[Point, np.ndarray]:
    return {point: np.load(ExperimentPaths(name).point(point).sample_rows) for point in experiment.points}


def time_experiment(name: str, experiment: Experiment, budget: Budget) -> Timing:
    """On this machine and through torchrun, wherever the run itself will train."""
    paths, placement = ExperimentPaths(name), Placement(budget, name, experiment, is_training=False)
    experiment = experiment.with_metric(corpus_metric(paths, experiment))
    performance = part_of(experiment.train, PerformanceSettings)
    runtime = placement.runtime(placement.gpus, placement.threads).model_copy(
        update={"performance": performance, "prompts": experiment.evaluate.prompts, "is_timing": True}
    )
    if budget.uses_cuda(experiment):
        start_logging(name)
        with lease(visible_gpus(), runtime.ranks):  # Wait here, where it can be seen, and outside of the timing.
            pass
    weights, training, model_bytes, base_bytes = pretrained_folder(paths), None, 0, 0
    with tempfile.TemporaryDirectory(dir=CACHE, prefix=".timing") as scratch, output_to(paths.log("estimate")):
        if samples := sample_rows(name, experiment):
            params = TrainParams.of(name, experiment, max(samples, key=lambda point: len(samples[point])))
            params = params.without_pseudo_labels()  # They are yet to be made.
            # The lowest rate, since another may be one that diverges.
            trials = (params.trial(values) for values in combinations(params.listed))
            params = min(map(with_first_rate, trials), key=lambda trial: trial.train.peak_rate)
            params = params.model_copy(update={"train": params.train.model_copy(update={"eval_steps": _NEVER})})
            folder = TrainingPaths(Path(scratch, "training"))
            launch(Request(params=params, runtime=runtime, weights=weights, folder=folder.root))
            if weights and is_adapter(folder.model):
                base_bytes = sum(file.stat().st_size for file in files_in(weights))
            weights, training = folder.model, TrainingTimes.read(folder.times)
            model_bytes = sum(file.stat().st_size for file in files_in(folder.model))
        scoring = EvaluateParams.of(name, experiment, None)
        request = Request(params=scoring, runtime=runtime, weights=weights, folder=Path(scratch, "scoring"))
        start = time.monotonic()
        launch(request)
        whole, outcome = time.monotonic() - start, read_json(request.outcome)
        labelling = _labelling_seconds(name, experiment, runtime, weights) if training else 0
    if "unavailable" in outcome:
        return Timing(training, 0, whole, model_bytes)
    # Whole recordings take about as long as their segments.
    passes = {name: 2 if long_form_of(name) in scoring.recordings else 1 for name in scoring.clip_rows}
    rows = sum(passes[name] * len(Rows(file)) for name, file in scoring.clip_rows.items())
    seconds = outcome["loading_seconds"] + outcome["seconds"] * rows / outcome["rows"]
    imports = whole - outcome["loading_seconds"] - outcome["seconds"]
    return Timing(training, seconds, imports, model_bytes, base_bytes, labelling)


def _labelling_seconds(name: str, experiment: Experiment, runtime: Runtime, tuned: Path | None) -> float:
    if not (experiment.train.pseudo_labels and tuned):
        return 0
    params, point = PseudoLabelParams.of(name, experiment), experiment.points[0]
    if experiment.named_teacher:
        teacher = Teacher.named(params)
    else:
        params = PseudoLabelParams.of(name, experiment, TrainParams.of(name, experiment, point))
        teacher = Teacher.of(params, experiment.task, experiment.model, tuned, "")
    rows = Rows(params.paths.unlabelled / "rows.arrow")
    tried = Request(params=teacher.scoring, runtime=runtime, weights=None, folder=tuned).scored_rows(rows)
    return teacher.label(rows, tried, runtime, tuned)[1] * len(rows) / len(tried)
