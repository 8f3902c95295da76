"""What both speech tasks ask of a checkpoint."""

from typing import Any

from snaketune.store.rows import SAMPLE_RATE
from snaketune.tasks.preparation import Preparation
from snaketune.utils.errors import UserError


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
