"""Audio, augmentation and transcripts for both speech tasks."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from snaketune.evaluation.error_rates import error_rate
from snaketune.store.rows import SAMPLE_RATE
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch, Examples
from snaketune.utils.rng import keyed_bits, keyed_uniform

_SPEEDS = np.array([0.9, 1.0, 1.1])
_DEFAULT_TIME_MASK_SHARE = 0.05
_SPEED, _TIME, _FEATURE = range(3)  # Keep the random draws apart.


class SpeechTask(Task):
    probe_length = SAMPLE_RATE * 3 // 2

    def train(self, mode: bool = True) -> Self:
        """Batch normalization keeps the checkpoint's statistics. A batch's own would depend on ranks and padding."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
                module.eval()
        return self

    @abstractmethod
    def can_train_on(self, samples: int, labels: NDArray) -> bool:
        """Tells whether a clip of this length can carry these labels."""

    def augmentation(self, sample: Examples) -> Callable[[Batch], Batch]:
        return self.perturb_speed

    def perturb_speed(self, step: Batch) -> Batch:
        if not (self.spec.train and self.spec.train.speed_perturbation):
            return step
        speeds = _SPEEDS[keyed_bits(step.seed, step.epoch, step.key, _SPEED) % np.uint64(len(_SPEEDS))]
        lengths = np.round(step.length / speeds).astype(step.length.dtype)
        allowed = list(map(self.can_train_on, lengths.tolist(), step.cells("labels")))
        return replace(step, length=np.where(allowed, lengths, step.length))

    def validate(self, records: list[dict[str, Any]], metric: Any) -> float:
        return error_rate([row["reference"] for row in records], [row["hypothesis"] for row in records], metric)

    def choose_spec_augment(self, config: Any) -> None:
        train = self.spec.train
        if train and train.dropout == 0:
            config.apply_spec_augment = False
        if train and train.spec_augment is not None:
            config.apply_spec_augment = train.spec_augment
            if train.spec_augment and not config.mask_time_prob:
                config.mask_time_prob = _DEFAULT_TIME_MASK_SHARE

    def spec_augment_masks(self, batch: Batch, index: int, frames: int, width: int) -> tuple[NDArray, NDArray]:
        """Draws one clip's masks, [frames] and [width], with the amounts of the model's config."""
        config = self.model.config
        clip = keyed_bits(batch.seed, batch.epoch[index], batch.key[index])
        in_time = (config.mask_time_prob, config.mask_time_length, config.mask_time_min_masks)
        in_features = (config.mask_feature_prob, config.mask_feature_length, config.mask_feature_min_masks)
        masked_frames = masked_spans(keyed_bits(clip, _TIME), frames, *in_time)
        return masked_frames, masked_spans(keyed_bits(clip, _FEATURE), width, *in_features)


class AutoregressiveTask(SpeechTask):
    """The model writes token by token, and trains on clips that fit its window."""

    metadata: Any

    def can_train_on(self, samples: int, labels: NDArray) -> bool:
        return samples <= self.metadata.window_samples

    def can_force_targets(self, held_out: Examples) -> bool:
        return 2 * len(self._trainable(held_out)) > len(held_out)

    def _trainable(self, clips: Examples) -> NDArray:
        has_labels = clips.store.take(clips.row, ["labels"])["labels"].is_valid().to_numpy()
        return np.flatnonzero(has_labels & (clips.length <= self.metadata.window_samples))


@dataclass(frozen=True)
class Relabelled(Batch):
    """Clips with the model's own tokens as their labels, so that its loss tells how sure it is of them."""

    labels: list[NDArray]

    def cells(self, name: str) -> list:
        return self.labels if name == "labels" else super().cells(name)


def with_confidence(records: list[dict[str, Any]], mean_losses: Iterable[float]) -> list[dict[str, Any]]:
    return [record | {"confidence": float(np.exp(-loss))} for record, loss in zip(records, mean_losses, strict=True)]


def waveforms(batch: Batch) -> list[NDArray]:
    """Gives the clips in [-1, 1], stretched to the batch's lengths where speed perturbation changed them."""
    waves = [clip.astype(np.float32) / 32768 for clip in batch.cells("audio")]
    return [
        wave if len(wave) == length else (np.fft.irfft(np.fft.rfft(wave), length) * (length / len(wave)))
        for wave, length in zip(waves, batch.length.tolist(), strict=True)
    ]


def transcript_records(
    batch: Batch, hypotheses: list[str], capped: list[bool], losses: list[float]
) -> list[dict[str, Any]]:
    rows = batch.store.take(batch.row, ["id", "speaker", "length", "text", "labels"]).to_pylist()
    return [
        {
            "id": row["id"],
            "speaker": row["speaker"],
            "seconds": row["length"] / SAMPLE_RATE,
            "reference": row["text"],
            "hypothesis": hypothesis,
            "hit_length_cap": hit_cap,
            "loss": loss,
            "targets": len(row["labels"] or []),
        }
        for row, hypothesis, hit_cap, loss in zip(rows, hypotheses, capped, losses, strict=True)
    ]


def masked_spans(key: NDArray, size: int, share: float, span: int, fewest: int) -> NDArray:
    mask = np.zeros(size, dtype=bool)
    if share > 0 and size >= span:
        count = min(max(int(share * size / span + keyed_uniform(key)[0]), fewest), size // span)
        starts = np.argsort(keyed_bits(key, np.arange(size - span + 1)))[:count]
        mask[starts[:, None] + np.arange(span)] = True
    return mask
