"""Parakeet, through its own extractor and `forward`. It keeps its subwords: 80 ms frames are too few for letters."""

import numpy as np
import torch
from transformers import AutoModelForCTC, AutoProcessor

from snaketune.store.rows import SAMPLE_RATE
from snaketune.tasks.base import block_activations
from snaketune.tasks.examples import Batch
from snaketune.tasks.inputs import Inputs, tensors
from snaketune.tasks.speech.ctc.model import CtcRecognizer, label_inputs
from snaketune.tasks.speech.model import masked_spans, waveforms
from snaketune.tasks.speech.transcriber import SHORTEST_CTC_INPUT, SubwordTranscriber
from snaketune.utils.rng import keyed_bits

_TIME_MASKS, _CHANNEL_MASKS = (0.05, 10, 1), (0.2, 10, 1)  # Share, span and fewest, as wav2vec2's config has them.


class SubwordRecognizer(CtcRecognizer):
    can_be_replayed = False

    def load(self) -> None:
        train, config = self.spec.train, self.stored_config()
        config.encoder_config.layerdrop = 0.0  # Its config has 0.1, but without the last block the loss is 200-fold.
        self.build(AutoModelForCTC, config)
        self.processor = AutoProcessor.from_pretrained(self.spec.weights)
        if train and train.freeze != "nothing":
            encoder = self.model.encoder
            (encoder if train.freeze == "encoder" else encoder.subsampling).requires_grad_(False)

    @property
    def head(self) -> torch.nn.Module:
        return self.model.ctc_head

    def activation_values(self, length: int) -> int:
        """A conformer block is about two plain ones. The convolutions before them work at four times the rate."""
        config = self.model.config.encoder_config
        blocks = block_activations(length, config.hidden_size, config.num_hidden_layers, config.num_attention_heads)
        return 2 * blocks + 8 * length * config.subsampling_conv_channels * config.num_mel_bins

    def blocks(self) -> list[torch.nn.Module]:
        return list(self.model.encoder.layers)

    def collate(self, batch: Batch, training: bool) -> Inputs:
        waves = [np.pad(wave, (0, max(0, SHORTEST_CTC_INPUT - len(wave)))) for wave in waveforms(batch)]
        padding = {"padding": "max_length", "max_length": self.padded_length(max(map(len, waves)))}
        extract = self.processor.feature_extractor
        with torch.autocast("cpu", enabled=False):
            inputs = dict(extract(waves, sampling_rate=SAMPLE_RATE, return_tensors="pt", **padding))
        if training and self.spec.train and self.spec.train.spec_augment:
            clips = keyed_bits(batch.seed, batch.epoch, batch.key)
            for features, is_heard, clip in zip(inputs["input_features"], inputs["attention_mask"], clips, strict=True):
                own = features[: int(is_heard.sum())]
                own[masked_spans(keyed_bits(clip, 0), len(own), *_TIME_MASKS)] = 0
                own[:, masked_spans(keyed_bits(clip, 1), own.shape[1], *_CHANNEL_MASKS)] = 0
        frames = self.positions(batch, training)
        inputs |= tensors(is_real=np.arange(frames.max()) < frames[:, None]) | {"frames": frames.tolist()}
        return inputs | label_inputs(batch.cells("labels"))

    def reference_logits(self, inputs: Inputs) -> torch.Tensor:
        return self.model(inputs["input_features"], inputs["attention_mask"]).logits[:, : max(inputs["frames"])]

    fast_logits = reference_logits  # What is checked is that padding changes nothing.

    def transcriber(self) -> SubwordTranscriber:
        return SubwordTranscriber(self.model, self.processor.feature_extractor, self.processor.tokenizer)
