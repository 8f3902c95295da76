"""What the selftest trains, in the current directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snaketune.cli.selftest.materials import experiment
from snaketune.config.experiment import Experiment
from snaketune.config.train import PerformanceSettings
from snaketune.training.requests import Request
from snaketune.workflow.params import (
    DownloadCorpusParams,
    DownloadModelParams,
    EncodeParams,
    EvaluateParams,
    PreprocessParams,
    SampleParams,
    TokenizerParams,
    TrainParams,
    part_of,
)
from snaketune.workflow.paths import held_out_part, pool_part
from snaketune.workflow.prepared import pretrained_folder
from snaketune.workflow.runtime import Runtime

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
        """This folder holds what fp32 on the CPU gave."""
        return Path("reference", self.name)

    def training(self, runtime: Runtime, folder: Path, **train: Any) -> Request:
        settings = self.experiment.train.model_copy(update=train)
        changed = self.experiment.model_copy(update={"train": settings})
        params = TrainParams.of(self.name, changed, changed.points[0])
        runtime = runtime.model_copy(update={"performance": part_of(settings, PerformanceSettings)})
        folder.mkdir(parents=True, exist_ok=True)
        return Request(params=params, runtime=runtime, weights=pretrained_folder(params.paths), folder=folder)

    def scoring(self, runtime: Runtime, folder: Path, precision: str) -> Request:
        """Asks for the scores of the reference's weights."""
        evaluate = self.experiment.evaluate.model_copy(update={"precision": precision})
        params = EvaluateParams.of(self.name, self.experiment.model_copy(update={"evaluate": evaluate}), None)
        folder.mkdir(parents=True, exist_ok=True)
        return Request(params=params, runtime=runtime, weights=self.reference / "model", folder=folder)


def cases() -> list[Case]:
    return [Case(name, Experiment.model_validate(settings)) for name, settings in _SETTINGS.items()]


def prepare(name: str, experiment: Experiment) -> None:
    """Runs the steps up to `sample`, in this process."""
    from snaketune.data.download.fetch import fetch_corpus
    from snaketune.data.download.pretrained import fetch_model
    from snaketune.data.prepare.parts import encode
    from snaketune.data.prepare.preprocess import preprocess
    from snaketune.data.prepare.sample import sample
    from snaketune.data.prepare.tokenizer import train_tokenizer

    fetch_corpus(DownloadCorpusParams.of(name, experiment))
    fetch_model(DownloadModelParams.of(name, experiment))
    preprocess(PreprocessParams.of(name, experiment))
    train_tokenizer(TokenizerParams.of(name, experiment))
    parts = [held_out_part(test_set) for test_set in ("test", *experiment.data.extra_tests)]
    if experiment.points:
        parts += ["validation", *map(pool_part, experiment.dataset_size)]
    for part in parts:
        encode(EncodeParams.of(name, experiment, part))
    for point in experiment.points:
        sample(SampleParams.of(name, experiment, point))
