"""The training loop, for every task and launcher. `stepper.py` has what happens within one step."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from snaketune.config.train import Precision
from snaketune.store.rows import Rows
from snaketune.tasks.base import ModelSpec, Task, load_task
from snaketune.tasks.inputs import round_up
from snaketune.training.batch_sampler import BatchSampler
from snaketune.training.checkpoints import Checkpoints, save_model
from snaketune.training.compilation import compile_task, may_repay_compiling
from snaketune.training.cpu_kernels import fastest_attention
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.distributed.strategy import check_fast_path, detect_language, parallelize, try_prompts
from snaketune.training.graphs import Graphed
from snaketune.training.history import History, require_finite
from snaketune.training.memory import ShareTooSmallError, bytes_per_activation, peak_memory_bytes
from snaketune.training.precision import usable_precision
from snaketune.training.requests import Request
from snaketune.training.schedule import Progress, expected_course, schedule_of, watched_examples
from snaketune.training.stepper import CollatedStep, LossScale, Stepper
from snaketune.training.validation import Validated, Validation
from snaketune.utils.arrays import distinct
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import write_json
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import TrainingPaths
from snaketune.workflow.training_rows import training_pool, training_sample

_ROWS_TO_SIZE_BY = 10_000


class Trainer:
    def __init__(self, params: TrainParams, request: Request, ranks: Ranks) -> None:
        self.params, self.request, self.ranks = params, request, ranks
        self.config, self.performance = params.train, request.runtime.performance
        self.paths = TrainingPaths(request.folder)
        self._prompts = [] if params.pilot_rows else request.runtime.prompts

        self.pool = training_pool(params)
        self.sample = np.load(request.fold.positions) if request.fold else training_sample(params)
        self.sample = self.sample[: params.pilot_rows]

        precision = usable_precision(params, ranks.choose_precision)
        load, activations = partial(self._load_task, precision), partial(self._activation_bytes, precision)
        self.strategy = parallelize(load, request.weights, ranks, self.performance.shard, precision, activations)
        self.task = self.strategy.task
        self.examples = self.task.examples(self.pool, self.sample)
        if not len(self.examples):
            raise UserError("No row of the sample is long enough to hold a target.")
        held_out = Rows(params.paths.rows("validation"))
        validation = self.task.examples(held_out, request.scored_rows(held_out))
        detect_language(self.strategy, validation)
        check_fast_path(self.strategy, self.examples, precision)
        self._augment = self.task.augmentation(self.examples)
        self.stepper = Stepper(self.strategy, self.config, request.runtime, precision)
        self.validation = Validation(self.strategy, validation, self.stepper.batcher, precision, params)
        self._best: Validated | None = None

        self.sampler = BatchSampler(len(self.examples), self.config, params.point.seed)
        self.checkpoints = Checkpoints(self.paths.checkpoints, self.performance.keep_checkpoints, ranks)
        watched = watched_examples(params, len(self.examples), len(validation))
        self.progress = self._resume() or Progress(watched_examples=watched)
        self.schedule = schedule_of(params, self.sampler, self.progress)
        self.history = History(self.paths, self.sampler, self.progress.step) if ranks.is_main else None
        self.saved_at = self.clocked_at = time.monotonic()
        self._compile()
        self._collator = ThreadPoolExecutor(1)
        self._next_step: Future[CollatedStep] | None = None

    def run(self) -> None:
        self._announce()
        self._try_prompts()  # A faulty one should fail now, and not later.
        runtime = self.request.runtime
        if runtime.launcher == "ray" or runtime.nodes > 1:
            self.ranks.stop_gently_without(self.request.running)
        if runtime.launcher != "ray":
            self.ranks.stop_gently_on_signals()
        try:
            self._train()
            Graphed.forget_all()  # Validation may need their memory.
            validated = None if self.params.pilot_rows else self._validate_best()
        except ShareTooSmallError:  # It comes between two updates, so the job goes on from here.
            if self.progress.step:
                self._save()
            raise
        if validated:
            self.strategy.gather_on_main()
        if self.ranks.is_main:
            self._finish(validated)

    def _train(self) -> None:
        save_steps = self.performance.save_steps
        while True:
            if self.schedule.is_validation_due:
                self._validate()
            if self.schedule.is_over:
                return
            self.train_step()
            overdue = time.monotonic() - self.saved_at > 60 * self.performance.save_minutes
            stop, overdue = self.ranks.any(self.ranks.asked_to_stop, overdue)
            if stop:
                self._stop()
            if overdue or (save_steps and self.progress.step % save_steps == 0):
                self._save()

    def train_step(self) -> None:
        step = self.progress.step + 1
        collated = self._next_step.result() if self._next_step else self.collate(step)
        self._next_step = self._collator.submit(self.collate, step + 1) if step != self.schedule.last_step else None
        rate = self.schedule.learning_rate(step)
        with fastest_attention(self.task, collated.whole, self.stepper.precision):
            loss = self.stepper.step(collated, rate)
        self.progress.step = step
        if self.history:
            peak = max(self.progress.peak_memory_bytes, peak_memory_bytes(self.ranks.device))
            self.progress.peak_memory_bytes = peak
            self.history.add(step, loss, rate, peak, self.schedule.last_step)

    def collate(self, step: int) -> CollatedStep:
        indices, epochs = self.sampler.step(step)
        batch = self.examples.batch(indices, self.params.point.seed, epochs)
        return self.stepper.collate(self._augment(batch), step)

    def _try_prompts(self) -> list[dict[str, Any]]:
        return try_prompts(self.strategy, self._prompts, self.stepper.precision)

    def _validate(self) -> None:
        progress = self.progress
        if self.history:
            self.history.flush()
        validated = self._score(progress.watched_examples)
        scores, loss = validated.scores, validated.scores["loss"]
        is_best = validated.beats(progress.best)
        values: dict[str, Any] = {f"validation_{name}": value for name, value in scores.items()}
        if math.isfinite(loss) and (prompts := self._try_prompts()):
            values["prompts"] = prompts
        progress.validated_step, progress.lowest_loss = progress.step, min(progress.lowest_loss or loss, loss)
        if is_best:
            self.checkpoints.save_best(progress.step, self.task.trained_weights())
            progress.best_step, progress.best = progress.step, scores
            self._best = None if progress.watched_examples else validated
        if self.schedule.note_validation(scores, is_best, validated.says_nothing):
            self.checkpoints.load_best(self.task.trained_weights())
            values["returned_to_step"] = progress.best_step
        if self.history:
            self.history.amend(values)
            require_finite(loss, "validation loss", progress.step)
            figures = ", ".join(f"{name} {score:.4f}" for name, score in scores.items())
            log.debug("step %d: validation %s%s", progress.step, figures, " (best so far)" * is_best)

    def _validate_best(self) -> Validated:
        """Goes back to the best weights, and scores them on all of validation unless that has been done."""
        self.checkpoints.load_best(self.task.trained_weights())
        return self._best or self._score(None)

    def _score(self, watched: int | None) -> Validated:
        start = time.monotonic()
        records = self.validation.score(watched)
        if self.ranks.any(self.ranks.asked_to_stop)[0]:
            self._stop()
        self.progress.validation_seconds += time.monotonic() - start
        return self.validation.summarize(records)

    def _save(self) -> None:
        if self.history:
            self.history.flush()  # It raises on a loss that is not finite, so no such state is saved.
            self._clock()
        scale = self.stepper.loss_scale
        scaler = {"scale": scale.scale, "_growth_tracker": scale.sound_steps} if scale else {}  # GradScaler's names
        values = {"progress": asdict(self.progress), "scaler": scaler}
        self.checkpoints.save(self.progress.step, self.task.trained_weights(), self.stepper.optimizers, values)
        self.saved_at = time.monotonic()

    def _stop(self) -> None:
        self._save()
        raise UserError(f"Stopped by a signal at step {self.progress.step}. The same command resumes from there.")

    def _load_task(self, precision: Precision) -> Task:
        params = self.params
        torch.manual_seed(params.point.seed)
        spec = ModelSpec(params.model, self.request.weights, params.paths.tokenizer, self.config, precision)
        task = load_task(params.task, spec)
        if self.config.lora:
            task.add_adapters(self.config.lora)
        return task

    def _activation_bytes(self, precision: Precision, task: Task) -> float:
        """Gives what this rank's part of a step takes if all of its examples are long ones."""
        examples = task.examples(self.pool, self.sample[:_ROWS_TO_SIZE_BY])
        longest = task.positions(examples.batch(np.arange(len(examples))), training=True).max(initial=1)
        count = min(self.config.batch_size / self.ranks.world_size, self.performance.micro_batch_size or math.inf)
        return count * task.activation_values(round_up(longest)) * bytes_per_activation(precision, self.performance)

    def _compile(self) -> None:
        wanted = self.performance.compile
        if wanted == "auto":
            sample = self.examples.batch(self.sampler.step(1)[0])
            examples_seen = expected_course(self.params, len(self.examples)).examples_seen
            wanted = may_repay_compiling(self.task, sample, examples_seen / self.ranks.world_size)
        if wanted:
            if self.ranks.is_main:
                log.info("compiling the model")
            steps = [self.collate(step) for step in (1, 2)[: self.sampler.steps]]
            compile_task(self.strategy, self.stepper, steps, insist=self.performance.compile is True)

    def _resume(self) -> Progress | None:
        values = self.checkpoints.resume(self.task.trained_weights(), self.stepper.optimizers)
        if values is None:
            return None
        if (scaler := values["scaler"]) and self.stepper.loss_scale:  # The run may have begun on other hardware.
            self.stepper.loss_scale = LossScale(scaler["scale"], scaler["_growth_tracker"])
        return Progress(**values["progress"])

    def _announce(self) -> None:
        if not self.ranks.is_main:
            return
        steps, warmup, trial = self.sampler.steps, self.schedule.warmup_steps, self.request.runtime.trial
        sizes = f"{len(distinct(self.sample)):,} of {len(self.pool):,}"
        length = "until it levels off," if self.config.epochs == "auto" else f"{steps} steps"
        if self.params.pilot_rows:
            log.info("a pilot on %s rows tries %s", f"{len(self.sample):,}", trial)
            return
        log.info("training on %s rows: %s in %s%s", sizes, length, self.stepper.precision, trial and f", with {trial}")
        if self.strategy.is_sharded:
            log.info("the model is sharded over %d ranks", self.ranks.world_size)
        if warmup > steps:
            log.warning("The warm-up (%d steps) is longer than the run, which never reaches its learning rate.", warmup)
        if self.progress.step:
            log.info("resuming from step %d", self.progress.step)

    def _clock(self) -> None:
        now = time.monotonic()
        self.progress.seconds += now - self.clocked_at
        self.clocked_at = now

    def _finish(self, validated: Validated | None) -> None:
        progress = self.progress
        self._clock()
        stopped_early, hit_cap = self.schedule.stopped_early, self.schedule.hit_cap
        if hit_cap and validated:
            log.warning("Validation had not levelled off after train.max_epochs, so this point is undertrained.")
        elif stopped_early:
            log.debug("validation has stopped improving; the best is that of step %d", progress.best_step)
        if validated:  # A pilot leaves only its loss.
            save_model(self.task, self.paths.model)
            pq.write_table(pa.Table.from_pylist(validated.records), self.paths.validation)
        outcome = {
            "hardware": self.ranks.hardware(),
            "precision": self.stepper.precision,
            "sharded": self.strategy.is_sharded,
            "compiled": self.stepper.compiler.is_on,
            "fast_path": self.task.uses_fast_path,
            "steps": progress.step,
            "planned_steps": self.sampler.steps,
            "best_step": progress.best_step,
            "stopped_early": stopped_early,
            "hit_cap": hit_cap,
            "examples_seen": self.sampler.seen_after(progress.step),
            "validation": validated.scores if validated else {"loss": progress.lowest_loss},
            "validation_seconds": progress.validation_seconds,
            "train_seconds": progress.seconds,
            "peak_memory_bytes": progress.peak_memory_bytes,
        }
        write_json(self.request.outcome, outcome)
