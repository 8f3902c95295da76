"""What the selftest trains, in the current directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snaketune.config.experiment import Experiment
from snaketune.config.train import PerformanceSettings
from snaketune.pipeline import jobs
from snaketune.pipeline.paths import held_out_part, pool_part
from snaketune.pipeline.results import pretrained_folder
from snaketune.selftest.materials import experiment
from snaketune.training.requests import Request

# Without dropout, whose masks differ between devices. The checkpoint at step 5 is the one that is resumed.
_TRAIN = {"steps": 8, "save_steps": 5, "dropout": 0, "learning_rate": 5e-3, "warmup_steps": 0, "compile": False}
_SPEECH = _TRAIN | {"spec_augment": True, "speed_perturbation": True}
_UNCLIPPED = {"max_grad_norm": None}  # Clipping would hide a gradient of the wrong size.
_LLAMA = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
_SETTINGS = {
    "whisper": experiment("speech_seq2seq", train=_SPEECH),
    "whisper-exact": experiment(
        "speech_seq2seq", train=_SPEECH | _UNCLIPPED | {"subsample_silence": False, "timestamps": True}
    ),
    "whisper-lora": experiment("speech_seq2seq", train=_SPEECH | {"lora": {"rank": 4}, "learning_rate": 2e-2}),
    "wav2vec2": experiment("speech_ctc", train=_SPEECH),
    "roberta": experiment("masked_lm", train=_TRAIN),
    "gpt2": experiment("causal_lm", train=_TRAIN),
    "llama": experiment("causal_lm", train=_TRAIN | _UNCLIPPED, model={"architecture": "llama", "config": _LLAMA}),
}
COMPILED = ("whisper", "wav2vec2", "roberta", "gpt2")
"""One for each task."""


@dataclass(frozen=True)
class Case:
    name: str
    experiment: Experiment

    @property
    def reference(self) -> Path:
        """The folder of what fp32 on the CPU gave."""
        return Path("reference", self.name)

    def training(self, runtime: jobs.Runtime, folder: Path, **train: Any) -> Request:
        settings = self.experiment.train.model_copy(update=train)
        changed = self.experiment.model_copy(update={"train": settings})
        job = jobs.TrainJob.of(self.name, changed, changed.points[0])
        runtime = runtime.model_copy(update={"performance": jobs.part_of(settings, PerformanceSettings)})
        folder.mkdir(parents=True, exist_ok=True)
        return Request(job=job, runtime=runtime, weights=pretrained_folder(job.paths), folder=folder)

    def scoring(self, runtime: jobs.Runtime, folder: Path, precision: str) -> Request:
        """Of the reference's weights."""
        evaluate = self.experiment.evaluate.model_copy(update={"precision": precision})
        job = jobs.EvaluateJob.of(self.name, self.experiment.model_copy(update={"evaluate": evaluate}), None)
        folder.mkdir(parents=True, exist_ok=True)
        return Request(job=job, runtime=runtime, weights=self.reference / "model", folder=folder)


def cases() -> list[Case]:
    return [Case(name, Experiment.model_validate(settings)) for name, settings in _SETTINGS.items()]


def prepare(name: str, experiment: Experiment) -> None:
    """The steps up to `sample`, in this process."""
    from snaketune.data.download.fetch import fetch_corpus
    from snaketune.data.download.pretrained import fetch_model
    from snaketune.steps.encode import encode
    from snaketune.steps.preprocess import preprocess
    from snaketune.steps.sample import sample
    from snaketune.steps.train_tokenizer import train_tokenizer

    fetch_corpus(jobs.DownloadCorpusJob.of(name, experiment))
    fetch_model(jobs.DownloadModelJob.of(name, experiment))
    preprocess(jobs.PreprocessJob.of(name, experiment))
    train_tokenizer(jobs.TokenizerJob.of(name, experiment))
    parts = [held_out_part(test_set) for test_set in ("test", *experiment.data.extra_tests)]
    if experiment.points:
        parts += ["validation", *map(pool_part, experiment.dataset_size)]
    for part in parts:
        encode(jobs.EncodeJob.of(name, experiment, part))
    for point in experiment.points:
        sample(jobs.SampleJob.of(name, experiment, point))
