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
        """Gives the encoder's input, [clips, frames, width]."""

    def after_encoder(self, hidden: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        return hidden

    @abstractmethod
    def activation_values(self, length: int, blocks: Callable[[int], int], is_frozen: bool) -> int:
        """Counts for so many frames of output. `blocks` gives those of plain transformer blocks at a length."""


class Waveform(FrontEnd):
    """wav2vec2 and its kin convolve the samples themselves."""

    extractor_class, processor_class = Wav2Vec2FeatureExtractor, Wav2Vec2Processor

    def collate(self, waves: list[NDArray], samples: int, frames: int) -> Inputs:
        if self.extractor.do_normalize:
            waves = [(wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) for wave in waves]
        return tensors(audio=padded(waves, 0, np.float32, samples), samples=np.array([len(wave) for wave in waves]))

    def project(self, inputs: Inputs) -> torch.Tensor:
        hidden = self.model.base_model.feature_projection(self._convolve(inputs).transpose(1, 2))
        return hidden[0] if isinstance(hidden, tuple) else hidden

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
    """In w2v-BERT, the blocks' convolutions are causal, so only those of `add_adapter` could hear padding."""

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

    def activation_values(self, length: int, blocks: Callable[[int], int], is_frozen: bool) -> int:
        config = self.model.config
        length *= config.adapter_stride**config.num_adapter_layers if self._adapter else 1
        # A conformer block has a second feed-forward layer and a convolution, and an embedding for each distance.
        distances = config.num_hidden_layers * length**2 * config.hidden_size // config.num_attention_heads
        return 2 * blocks(length) + distances


def _adapt(layer: Any, hidden: torch.Tensor, is_real: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Its convolutions meet zeros after a clip's last frame, as they do at the end of a clip that is alone."""
    lengths = (is_real.sum(1) + 2 * (layer.stride // 2) - layer.kernel_size) // layer.stride + 1
    with ExitStack() as hooks:
        for norm in (layer.residual_layer_norm, layer.self_attn_layer_norm):
            hooks.enter_context(norm.register_forward_hook(lambda _, __, output: output * is_real[..., None]))
        hidden = layer(hidden, attention_mask=is_real, sub_sampled_lengths=lengths)
    return hidden, torch.arange(hidden.shape[1], device=hidden.device) < lengths[:, None]


def convolve_and_normalize(layer: Any, audio: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
    """Runs wav2vec2-base's first layer on [clips, samples], whose own group norm would average over the padding too.

    The convolution is linear in ten samples, so each channel's variance follows from their 10 x 10 covariance. That
    makes the norm a scaling of the filters, and no pass over the layer's large output is needed.
    """
    convolution, norm = layer.conv, layer.layer_norm
    [kernel], [stride] = convolution.kernel_size, convolution.stride
    # In fp64: a filter that passes little of the speech has a variance that is the small difference of large terms.
    windows, filters = audio.double().unfold(1, kernel, stride), convolution.weight[:, 0].double()
    counts = ((samples - kernel) // stride + 1)[:, None, None]
    is_real = torch.arange(windows.shape[1], device=audio.device)[:, None] < counts
    centred = (windows - (windows * is_real).sum(1, keepdim=True) / counts) * is_real
    variance = ((filters @ (centred.mT @ centred / counts)) * filters).sum(-1, keepdim=True)
    scaled = filters * norm.weight[:, None] * (variance + norm.eps).rsqrt()
    return layer.activation(torch.baddbmm(norm.bias[:, None], scaled.float(), centred.float().mT))
