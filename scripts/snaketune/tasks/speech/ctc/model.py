"""CTC loss and greedy decoding, such that no clip hears its neighbours' padding."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import ctc_loss
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCTC, Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor, Wav2Vec2Processor

from snaketune.config.train import Decoding
from snaketune.store import SAMPLE_RATE
from snaketune.tasks.base import HeadlessError, ModelSpec, block_activations
from snaketune.tasks.examples import Batch, padded
from snaketune.tasks.speech.ctc.prepare import CtcMetadata, checkpoint_tokenizer
from snaketune.tasks.speech.model import SpeechTask, transcript_records, waveforms

_SHORTEST_INPUT = SAMPLE_RATE // 20  # A held-out clip may be shorter than the convolutions' window.


class CtcRecognizer(SpeechTask):
    def __init__(self, origin: ModelSpec) -> None:
        super().__init__(origin)
        assert origin.weights, "the settings allow no new weights for speech"
        self.facts = CtcMetadata.read(origin.tokenizer)
        tokenizer = checkpoint_tokenizer(origin.weights)
        if tokenizer is None and not origin.recipe:
            raise HeadlessError("the checkpoint has no CTC vocabulary")
        config = self.stored_config()
        config.vocab_size = config.vocab_size or 1  # Some checkpoints without a head leave it out.
        self.choose_spec_augment(config)
        self.build(AutoModelForCTC, config)
        body = self.model.base_model
        if any(name.endswith("masked_spec_embed") for name in self.missing_weights):
            torch.nn.init.uniform_(body.masked_spec_embed)  # Loading leaves it as uninitialised memory.
        if origin.recipe:
            if self.facts.cleaning.vocabulary == "data":
                has_head = tokenizer is not None and "lm_head.weight" not in self.missing_weights
                old, tokenizer = tokenizer, Wav2Vec2CTCTokenizer.from_pretrained(origin.tokenizer)
                self._replace_head(tokenizer, old if has_head else None)
            self.model.config.pad_token_id = tokenizer.pad_token_id
            if origin.recipe.freeze != "nothing":
                self.model.freeze_feature_encoder()
            if origin.recipe.freeze == "encoder":
                body.requires_grad_(False)
        self.processor = Wav2Vec2Processor(Wav2Vec2FeatureExtractor.from_pretrained(origin.weights), tokenizer)

    def new_parameters(self) -> list[torch.nn.Parameter]:
        return [*super().new_parameters(), *self.model.lm_head.parameters()]

    def can_train_on(self, samples: int, labels: NDArray) -> bool:
        return self.facts.can_align(samples, labels.tolist())

    def positions(self, batch: Batch) -> NDArray:
        return self.facts.frames(np.maximum(batch.length, _SHORTEST_INPUT))

    def activation_values(self, length: int) -> int:
        config, recipe = self.model.config, self.origin.recipe
        blocks = block_activations(length, config.hidden_size, config.num_hidden_layers, config.num_attention_heads)
        # The convolutions work at up to 64 times the frame rate.
        copies = 3 if recipe and recipe.freeze == "nothing" else 1
        return blocks + copies * 128 * config.conv_dim[0] * length

    def loss(self, batch: Batch) -> tuple[torch.Tensor, int]:
        labels = batch.cells("labels")
        return self._losses(*self.logits(batch), labels).sum(), sum(map(len, labels))

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        logits, frames = self.logits(batch)
        best = logits.argmax(dim=-1).tolist()
        # Dropping special tokens first would drop the blank of "l, blank, l" and merge the two.
        hypotheses = [
            self.processor.tokenizer.decode(ids[:count], skip_special_tokens=False)
            for ids, count in zip(best, frames, strict=True)
        ]
        losses = np.zeros(len(batch))
        labels = batch.cells("labels")
        # Labels are in this experiment's vocabulary, which a baseline does not share; only validation reads the loss.
        if self.origin.recipe and (kept := [index for index, row in enumerate(labels) if row is not None]):
            clips = self._losses(logits[kept], [frames[index] for index in kept], [labels[index] for index in kept])
            losses[kept] = clips.tolist()
        return transcript_records(batch, hypotheses, [False] * len(batch), losses.tolist())

    def logits(self, batch: Batch) -> tuple[torch.Tensor, list[int]]:
        body, frames = self.model.base_model, self.positions(batch)
        hidden = body.feature_projection(self._features(batch))
        hidden = hidden[0] if isinstance(hidden, tuple) else hidden
        if self.augments:
            hidden = self._augmented(hidden, batch, frames.tolist())
        valid = np.arange(hidden.shape[1]) < frames[:, None]
        hidden = body.encoder(hidden, attention_mask=None if valid.all() else self.tensor(valid))[0]
        return self.model.lm_head(self.model.dropout(hidden)), frames.tolist()

    def _features(self, batch: Batch) -> torch.Tensor:
        waves = [np.pad(wave, (0, max(0, _SHORTEST_INPUT - len(wave)))) for wave in waveforms(batch)]
        if self.processor.feature_extractor.do_normalize:
            waves = [(wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) for wave in waves]
        convolutions = self.model.base_model.feature_extractor
        if self.model.config.feat_extract_norm == "layer":
            return convolutions(self.tensor(padded(waves, 0, np.float32))).transpose(1, 2)
        # Group norm averages over time, padding included, so each clip goes through alone.
        alone = [convolutions(self.tensor(wave[None].astype(np.float32)))[0].T for wave in waves]
        return pad_sequence(alone, batch_first=True)

    def _augmented(self, hidden: torch.Tensor, batch: Batch, frames: list[int]) -> torch.Tensor:
        masks = [self.spec_augment_masks(batch, index, count, hidden.shape[2]) for index, count in enumerate(frames)]
        in_time, in_channels = (self.tensor(padded(list(part), False, bool)) for part in zip(*masks, strict=True))
        if self.model.config.mask_time_prob:
            filler = self.model.base_model.masked_spec_embed.to(hidden.dtype)
            hidden = torch.where(in_time[:, :, None], filler, hidden)
        return hidden.masked_fill(in_channels[:, None, :], 0)

    def _losses(self, logits: torch.Tensor, frames: list[int], labels: list[NDArray]) -> torch.Tensor:
        return ctc_loss(
            logits.log_softmax(dim=-1, dtype=torch.float32).transpose(0, 1),
            self.tensor(padded(labels, 0)),
            frames,  # type: ignore[arg-type]
            [len(row) for row in labels],  # type: ignore[arg-type]
            blank=self.model.config.pad_token_id,
            reduction="none",
        )

    @torch.no_grad()
    def _replace_head(self, new: Any, old: Any) -> None:
        """Give the head a row a symbol, keeping what the old head knew of the same symbol in either case."""
        config, old_head = self.model.config, self.model.lm_head
        head = torch.nn.Linear(old_head.in_features, len(new))
        head.weight.normal_(std=config.initializer_range)
        head.bias.zero_()
        if old is not None:
            old_ids = old.get_vocab() | {
                new.pad_token: old.pad_token_id,
                new.unk_token: old.unk_token_id,
                new.word_delimiter_token: old.word_delimiter_token_id,
            }
            for symbol, id_ in new.get_vocab().items():
                old_id = old_ids.get(symbol, old_ids.get(symbol.swapcase()))
                if old_id is not None and old_id < old_head.out_features:
                    head.weight[id_], head.bias[id_] = old_head.weight[old_id], old_head.bias[old_id]
        self.model.lm_head = head
        config.update({"vocab_size": len(new), "bos_token_id": None, "eos_token_id": None})


TASK = CtcRecognizer
