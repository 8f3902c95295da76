"""The Trainer's side, as the examples of transformers use it, on the rows that snaketune prepared."""

import multiprocessing
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from datasets import Dataset
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_pt_utils import LengthGroupedSampler

from benchmarks.speed.ours import samples_per_position, start_folder, threads
from benchmarks.speed.turns import Clock
from snaketune.config.experiment import Experiment
from snaketune.store.rows import IGNORED_LABEL, SAMPLE_RATE, Rows
from snaketune.tasks.inputs import padded
from snaketune.training.memory import keep_freed_memory
from snaketune.workflow.paths import ExperimentPaths, pool_part

_MODELS = {
    "causal_lm": transformers.AutoModelForCausalLM,
    "masked_lm": transformers.AutoModelForMaskedLM,
    "speech_ctc": transformers.AutoModelForCTC,
    "speech_seq2seq": transformers.AutoModelForSpeechSeq2Seq,
}


@dataclass(frozen=True)
class Flags:
    sampling: str = "random"
    accumulation: int = 1
    compile: str | None = None
    """torch.compile's mode. `reduce-overhead` replays CUDA graphs."""
    loaders: int = 0

    def __str__(self) -> str:
        options = {f"torch_compile {self.compile}": self.compile, f"{self.loaders} loaders": self.loaders}
        return ", ".join([self.sampling, f"accumulation {self.accumulation}", *filter(options.get, options)])


class Collator:
    """Makes a padded batch of row numbers. Log-mel features are made beforehand, as by `Dataset.map`."""

    label_multiple = 1

    def __init__(self, name: str, experiment: Experiment, part: str, with_labels: bool = True) -> None:
        self._task, self._with_labels = experiment.task, with_labels
        self.rows = Rows(ExperimentPaths(name).rows(part))
        self.lengths = self.rows.column("length")
        self._processor = transformers.AutoProcessor.from_pretrained(start_folder(name))
        if self._task == "masked_lm":
            self._mask = transformers.DataCollatorForLanguageModeling(self._processor)
        if self._task == "speech_seq2seq":
            self._processor.tokenizer.set_prefix_tokens(language=experiment.data.language, task="transcribe")
            file = ExperimentPaths(name).encoded(part) / "features.npy"
            if not file.exists():
                extract = self._processor.feature_extractor
                clips = self._waves(list(range(len(self.rows))))
                np.save(file, [extract(wave, sampling_rate=SAMPLE_RATE)["input_features"][0] for wave in clips])
            self._features = np.load(file, mmap_mode="r")

    def dataset(self, order: Any = None) -> Dataset:
        order = np.arange(len(self.rows)) if order is None else order
        unit = samples_per_position(self._task)  # batch_rebalance counts in positions.
        return Dataset.from_dict({"row": order, "length": self.lengths[order] // unit})

    def __call__(self, items: list[dict[str, int]]) -> dict[str, Any]:
        return getattr(self, f"_{self._task}")([item["row"] for item in items])

    def sizes(self, rows: list[int]) -> tuple[float, float, float]:
        """Gives what `Clock.count` takes."""
        lengths = self.lengths[rows]
        if self._task == "speech_seq2seq":
            return len(rows), lengths.sum() / samples_per_position(self._task), len(rows) * self._features.shape[2] / 2
        return lengths.sum() / self.lengths.mean(), lengths.sum(), len(rows) * lengths.max()

    def _causal_lm(self, rows: list[int]) -> dict[str, Any]:
        labels = _padded(self.rows.cells("input_ids", rows), self.label_multiple)
        return {"input_ids": labels.clamp(min=0), "attention_mask": (labels >= 0).long(), "labels": labels}

    def _masked_lm(self, rows: list[int]) -> dict[str, Any]:
        first, last = self._processor.bos_token_id, self._processor.eos_token_id
        room = self._processor.model_max_length - 2
        cells = self.rows.cells("input_ids", rows)
        return dict(self._mask([{"input_ids": [first, *ids[:room].tolist(), last]} for ids in cells]))

    def _speech_ctc(self, rows: list[int]) -> dict[str, Any]:
        options = {"sampling_rate": SAMPLE_RATE, "padding": True, "return_tensors": "pt"}
        inputs = self._processor.feature_extractor(self._waves(rows), **options)
        return {**inputs, "labels": _padded(self.rows.cells("labels", rows))}

    def _speech_seq2seq(self, rows: list[int]) -> dict[str, Any]:
        prefix = self._processor.tokenizer.prefix_tokens[1:]
        sequences = [np.concatenate([prefix, labels]) for labels in self.rows.cells("labels", rows)]
        labels = _padded(sequences, self.label_multiple)
        features = torch.from_numpy(self._features[rows])
        return {"input_features": features} | ({"labels": labels} if self._with_labels else {})

    def _waves(self, rows: list[int]) -> list[Any]:
        return [clip.astype(np.float32) / 32768 for clip in self.rows.cells("audio", rows)]


def train(clock: Clock, name: str, experiment: Experiment, precision: str, flags: Flags) -> None:
    recipe = experiment.train
    model = load(name, experiment)
    collator = Collator(name, experiment, pool_part(experiment.dataset_size[0]))
    collator.label_multiple = 32 if flags.compile == "reduce-overhead" else 1  # Each shape is a graph of its own.

    class Timed(Trainer):
        def _get_train_sampler(self, train_dataset: Any = None) -> Any:
            sampler = super()._get_train_sampler(train_dataset)
            if not isinstance(sampler, LengthGroupedSampler):
                return sampler
            # It starts with its longest rows, so its first few steps would not stand for an epoch.
            order = list(sampler)
            steps = [order[start : start + recipe.batch_size] for start in range(0, len(order), recipe.batch_size)]
            whole = [step for step in steps if len(step) == recipe.batch_size]
            random.Random(0).shuffle(whole)
            return [row for step in whole for row in step]

        def training_step(self, model: Any, inputs: dict[str, Any], *more: Any) -> Any:
            clock.count(*inputs.pop("sizes"))
            return super().training_step(model, inputs, *more)

    class Reporting(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            clock.start()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            clock.step()

    def collate(items: list[dict[str, int]]) -> dict[str, Any]:
        return collator(items) | {"sizes": [float(size) for size in collator.sizes([item["row"] for item in items])]}

    multiprocessing.current_process().daemon = False  # or it may start no loaders
    multiprocessing.set_start_method("fork", force=True)
    arguments = TrainingArguments(
        **common_arguments(name),
        max_steps=recipe.steps,
        per_device_train_batch_size=recipe.batch_size // flags.accumulation,
        gradient_accumulation_steps=flags.accumulation,
        train_sampling_strategy=flags.sampling,
        torch_compile_mode=flags.compile,
        dataloader_persistent_workers=bool(flags.loaders),
        dataloader_num_workers=flags.loaders,
        logging_nan_inf_filter=flags == Flags(),  # It waits for the device at every step.
        learning_rate=recipe.learning_rate,
        warmup_steps=round(recipe.warmup_share * recipe.steps),
        weight_decay=recipe.weight_decay,
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        save_strategy="no",
        logging_strategy="no",
    )
    # Loaders stall at the end of an epoch, which in this small sample would come every few steps.
    rows = np.resize(
        np.arange(len(collator.rows)), max(len(collator.rows), 200 * recipe.batch_size * bool(flags.loaders))
    )
    Timed(model, arguments, collate, collator.dataset(rows), callbacks=[Reporting()]).train()


def transcribe(clock: Clock, name: str, experiment: Experiment, batch_size: int, tuned: bool) -> None:
    """If tuned, it sorts the clips and gives no labels, whose loss takes a second pass through the encoder."""
    collator = Collator(name, experiment, "test", with_labels=not tuned)
    arguments = Seq2SeqTrainingArguments(
        **common_arguments(name), per_device_eval_batch_size=batch_size, predict_with_generate=True
    )
    trainer = Seq2SeqTrainer(load(name, experiment), arguments, collator)
    dataset = collator.dataset(np.argsort(collator.lengths) if tuned else None)
    clock.start()
    while True:
        clock.count(len(trainer.predict(dataset).predictions))
        clock.step()


def load(name: str, experiment: Experiment) -> Any:
    torch.set_num_threads(threads())
    if not torch.cuda.is_available():
        keep_freed_memory()  # as snaketune does
    transformers.logging.set_verbosity_error()
    model = _MODELS[experiment.task].from_pretrained(start_folder(name))
    if experiment.task == "speech_ctc":
        model.freeze_feature_encoder()
    return model


def common_arguments(name: str) -> dict[str, Any]:
    return {
        "output_dir": str(ExperimentPaths(name).root / "trainer"),
        "use_cpu": not torch.cuda.is_available(),
        "remove_unused_columns": False,
        "report_to": "none",
        "disable_tqdm": True,
    }


def _padded(sequences: list[Any], multiple: int = 1) -> torch.Tensor:
    length = -(-max(map(len, sequences)) // multiple) * multiple
    return torch.from_numpy(padded(sequences, IGNORED_LABEL, length=length))
