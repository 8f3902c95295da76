"""From audio to a CTC model's last hidden states, such that no clip hears its neighbours' padding."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import (
    SeamlessM4TFeatureExtractor,
    Wav2Vec2BertProcessor,
    Wav2Vec2FeatureExtractor,
    Wav2Vec2Processor,
)

from snaketune.store.rows import SAMPLE_RATE
from snaketune.tasks.inputs import Inputs, padded, tensors
from snaketune.tasks.speech.ctc.group_norm import convolve_and_normalize
from snaketune.tasks.speech.ctc.prepare import FILTER_BANK_MODEL


class FrontEnd(ABC):
    extractor_class: Any
    processor_class: Any

    def __init__(self, model: Any, checkpoint: Path) -> None:
        self.model, self.extractor = model, self.extractor_class.from_pretrained(checkpoint)

    @abstractmethod
    def collate(self, waves: list[NDArray], samples: int, frames: int) -> Inputs:
        """`audio` is what the model's own forward takes, padded to so many samples or frames of the encoder."""

    @abstractmethod
    def project(self, inputs: Inputs) -> torch.Tensor:
        """The encoder's input."""

    def after_encoder(self, hidden: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        return hidden

    @abstractmethod
    def freeze_convolutions(self) -> None:
        """Those over the waveform, if there are any."""

    @abstractmethod
    def activation_values(self, length: int, blocks: Callable[[int], int], is_frozen: bool) -> int:
        """For so many frames of output. `blocks` gives those of plain transformer blocks at a length."""


class Waveform(FrontEnd):
    """wav2vec2 and its kin."""

    extractor_class, processor_class = Wav2Vec2FeatureExtractor, Wav2Vec2Processor

    def collate(self, waves: list[NDArray], samples: int, frames: int) -> Inputs:
        if self.extractor.do_normalize:
            waves = [(wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) for wave in waves]
        return tensors(audio=padded(waves, 0, np.float32, samples), samples=np.array([len(wave) for wave in waves]))

    def project(self, inputs: Inputs) -> torch.Tensor:
        hidden = self.model.base_model.feature_projection(self._convolve(inputs).transpose(1, 2))
        return hidden[0] if isinstance(hidden, tuple) else hidden

    def freeze_convolutions(self) -> None:
        self.model.freeze_feature_encoder()

    def activation_values(self, length: int, blocks: Callable[[int], int], is_frozen: bool) -> int:
        # The convolutions work at up to 64 times the frame rate.
        return blocks(length) + (1 if is_frozen else 3) * 128 * self.model.config.conv_dim[0] * length

    def _convolve(self, inputs: Inputs) -> torch.Tensor:
        convolutions = self.model.base_model.feature_extractor
        if self.model.config.feat_extract_norm == "layer":
            return convolutions(inputs["audio"])
        first, *others = convolutions.conv_layers
        hidden = convolve_and_normalize(first, inputs["audio"], inputs["samples"])
        for layer in others:
            hidden = layer(hidden)
        return hidden


class FilterBanks(FrontEnd):
    """w2v-BERT. Its blocks' convolutions are causal, so only those of `add_adapter` could hear padding."""

    extractor_class, processor_class = SeamlessM4TFeatureExtractor, Wav2Vec2BertProcessor

    def __init__(self, model: Any, checkpoint: Path) -> None:
        super().__init__(model, checkpoint)
        self._adapter = model.base_model.adapter
        if self._adapter:
            self._adapter.layerdrop = 0.0  # A dropped layer would leave twice the frames that the loss reads.

    def collate(self, waves: list[NDArray], samples: int, frames: int) -> Inputs:
        # Clip by clip, since each is normalized over its own frames.
        clips = [self.extractor(wave, sampling_rate=SAMPLE_RATE, pad_to_multiple_of=None) for wave in waves]
        features = np.zeros((len(waves), frames, self.model.config.feature_projection_input_dim), np.float32)
        for row, [clip] in zip(features, (each["input_features"] for each in clips), strict=True):
            row[: len(clip)] = clip
        return tensors(audio=features)

    def project(self, inputs: Inputs) -> torch.Tensor:
        return self.model.base_model.feature_projection(inputs["audio"])[0]

    def after_encoder(self, hidden: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        if feed_forward := self.model.base_model.intermediate_ffn:
            hidden = hidden + feed_forward(hidden) / 2
        if not self._adapter:
            return hidden
        if self._adapter.proj:
            hidden = self._adapter.proj_layer_norm(self._adapter.proj(hidden))
        is_real = inputs["is_heard"]
        for layer in self._adapter.layers:
            hidden, is_real = _adapt(layer, hidden, is_real)
        return hidden

    def freeze_convolutions(self) -> None:
        pass

    def activation_values(self, length: int, blocks: Callable[[int], int], is_frozen: bool) -> int:
        config = self.model.config
        length *= config.adapter_stride**config.num_adapter_layers if self._adapter else 1
        # A conformer block has a second feed-forward layer and a convolution, and an embedding for each distance.
        distances = config.num_hidden_layers * length**2 * config.hidden_size // config.num_attention_heads
        return 2 * blocks(length) + distances


def front_end_for(model: Any, checkpoint: Path) -> FrontEnd:
    return (FilterBanks if model.config.model_type == FILTER_BANK_MODEL else Waveform)(model, checkpoint)


def _adapt(layer: Any, hidden: torch.Tensor, is_real: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Its convolutions meet zeros after a clip's last frame, as they do at the end of a clip that is alone."""
    lengths = (is_real.sum(1) + 2 * (layer.stride // 2) - layer.kernel_size) // layer.stride + 1
    with ExitStack() as hooks:
        for norm in (layer.residual_layer_norm, layer.self_attn_layer_norm):
            hooks.enter_context(norm.register_forward_hook(lambda _, __, output: output * is_real[..., None]))
        hidden = layer(hidden, attention_mask=is_real, sub_sampled_lengths=lengths)
    return hidden, torch.arange(hidden.shape[1], device=hidden.device) < lengths[:, None]
