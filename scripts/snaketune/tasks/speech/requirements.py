"""What both speech tasks ask of a checkpoint."""

from pathlib import Path
from typing import Any

from snaketune.config.base import SPEECH
from snaketune.config.experiment import Experiment
from snaketune.store.rows import SAMPLE_RATE
from snaketune.tasks.preparation import Preparation
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json_if_whole

SUBWORD_MODEL = "parakeet_ctc"


def refuse_unusable_settings(experiment: Experiment, checkpoint: Path | None) -> None:
    """Refuses what the config asks for and this checkpoint cannot do. Defaults and `auto` ask for nothing."""
    if experiment.task not in SPEECH or not checkpoint:
        return
    kind, tokenizer = read_json_if_whole(checkpoint / "config.json").get("model_type"), experiment.tokenizer

    def refuse_if_true(key: str, reason: str) -> None:
        if True in experiment.listed.get(key, [getattr(experiment.train, key)]):
            raise UserError(f"train.{key} is for {reason}")

    if kind == SUBWORD_MODEL:
        refuse_if_true("adapter_only", "a checkpoint with language adapters, such as MMS.")
        if "vocabulary" in tokenizer.model_fields_set and tokenizer.vocabulary == "data":
            raise UserError(
                "tokenizer.vocabulary: data makes a symbol of each letter, and the frames of "
                f"{experiment.model.pretrained} are too few for that. Leave it out, to keep the model's subwords."
            )
    elif experiment.task == "speech_seq2seq" and kind not in ("whisper", None):
        refuse_if_true("timestamps", f"Whisper. A {kind} model has no tokens for times, so leave it out.")
        refuse_if_true("spec_augment", "Whisper and CTC models. This one takes speed_perturbation.")


def checked_feature_extractor(preparation: Preparation, kind: Any) -> Any:
    name = preparation.params.model.pretrained
    try:
        extractor = kind.from_pretrained(preparation.checkpoint)
    except OSError as error:
        raise UserError(
            f"{name} has no preprocessor_config.json. Copy it from the model that this one was trained from."
        ) from error
    if extractor.sampling_rate != SAMPLE_RATE:
        raise UserError(
            f"{name} expects audio at a sampling rate of {extractor.sampling_rate:,} Hz, and snaketune gives every "
            f"model {SAMPLE_RATE:,} Hz, which it would hear at the wrong speed. Choose a checkpoint for "
            f"{SAMPLE_RATE:,} Hz: recordings of any rate are resampled for it."
        )
    return extractor
