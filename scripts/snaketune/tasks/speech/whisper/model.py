"""Whisper's loss and transcripts."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy
from transformers import (
    AutoTokenizer,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from snaketune.config.train import Decoding
from snaketune.console import log
from snaketune.rng import keyed_bits
from snaketune.store import IGNORED_LABEL, SAMPLE_RATE
from snaketune.tasks.base import ModelSpec, block_activations
from snaketune.tasks.examples import Batch, Examples, padded
from snaketune.tasks.speech.model import SpeechTask, transcript_records, waveforms
from snaketune.tasks.speech.whisper.decoding import decode_greedily
from snaketune.tasks.speech.whisper.packing import SILENT_FRAMES_NEEDED, Thinning, decode_packed, encode_packed
from snaketune.tasks.speech.whisper.prepare import WhisperMetadata

_CLIPS_FOR_LANGUAGE = 9
_TYPICAL_LABELS = 64


class WhisperRecognizer(SpeechTask):
    def __init__(self, origin: ModelSpec) -> None:
        super().__init__(origin)
        self.facts = WhisperMetadata.read(origin.tokenizer)
        config = self.stored_config()
        config._attn_implementation = "sdpa"  # Packing and decoding give the decoder no mask, and need it causal.
        self.choose_spec_augment(config)
        self.build(WhisperForConditionalGeneration, config)
        extractor = WhisperFeatureExtractor.from_pretrained(origin.weights)
        self.processor = WhisperProcessor(extractor, AutoTokenizer.from_pretrained(origin.tokenizer))
        self._thinning = Thinning(config.max_source_positions)
        self._frame_samples = self.facts.window_samples // config.max_source_positions
        encoder = self.model.model.encoder
        encoder.embed_positions.requires_grad_(False)  # They are sinusoids, but loading thaws them.
        freeze = origin.recipe.freeze if origin.recipe else "nothing"
        for module in {"nothing": [], "features": [encoder.conv1, encoder.conv2], "encoder": [encoder]}[freeze]:
            module.requires_grad_(False)
        generation = self.model.generation_config
        generation.update(forced_decoder_ids=None, return_timestamps=False, num_beams=1)
        generation.max_length = config.max_target_positions
        if self.facts.multilingual:
            generation.task = "transcribe"
            # A fine-tuned checkpoint may say "german" or "<|de|>"; faster-whisper takes only "de".
            stored = (getattr(generation, "language", None) or "").strip("<|>").lower()
            generation.language = self.facts.language or TO_LANGUAGE_CODE.get(stored, stored) or None

    def detect_language(self, held_out: Examples) -> None:
        generation = self.model.generation_config
        if not self.facts.multilingual or generation.language:
            return
        first = held_out.batch(np.arange(min(len(held_out), _CLIPS_FOR_LANGUAGE)))
        if self.facts.codes and all(held_out.store.take(held_out.row, ["language"])["language"].to_pylist()):
            return
        heard = Counter(
            int(self.model.detect_language(self._log_mel([wave[: self.facts.window_samples]]))[0])
            for wave in waveforms(first)
        )
        generation.language = self.processor.tokenizer.decode([heard.most_common(1)[0][0]]).strip("<|>")
        log.warning('data.language is not set. Whisper hears "%s": set it if that is wrong.', generation.language)

    def can_train_on(self, samples: int, labels: NDArray) -> bool:
        return samples <= self.facts.window_samples

    def positions(self, batch: Batch) -> NDArray:
        if self._packs:
            return self._thinning.size(self._frames(batch))
        return np.full(len(batch), self._thinning.window)

    def activation_values(self, length: int) -> int:
        config = self.model.config
        encoder = block_activations(length, config.d_model, config.encoder_layers, heads=0)
        return encoder + 4 * config.decoder_layers * length * config.d_model + 3 * _TYPICAL_LABELS * config.vocab_size

    def loss(self, batch: Batch) -> tuple[torch.Tensor, int]:
        window = self._thinning.window
        frames = min(self._frames(batch).max() + SILENT_FRAMES_NEEDED, window) if self._packs else window
        features = self._log_mel(waveforms(batch), frames * self._frame_samples)
        if self.augments:
            features = features.masked_fill(self.tensor(self._augmentation(batch, features.shape)), 0)
        if self._packs:
            places, bias = self._kept_frames(batch)
            encoded = encode_packed(self.model.model.encoder, features, places, bias)
        else:
            encoded, bias = self.model.model.encoder(features).last_hidden_state, None
        sequences = [np.concatenate(parts) for parts in zip(self._prefixes(batch), batch.cells("labels"), strict=True)]
        losses, _ = self._token_losses(encoded, sequences, first=1, bias=bias)
        return losses.sum(), len(losses)

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        waves, labels = waveforms(batch), batch.cells("labels")
        prefixes, languages = self._prefixes(batch), self._languages(batch)
        short = [clip for clip, wave in enumerate(waves) if len(wave) <= self.facts.window_samples]
        tokens: dict[int, list[int]] = {}
        losses = np.zeros(len(batch))
        if short:
            encoded = self._encode([waves[clip] for clip in short])
            if decoding.beams == 1:
                outputs = decode_greedily(self.model, encoded, self.tensor(np.array(prefixes)[short]))
            else:
                outputs = self._search(encoded, [languages[clip] for clip in short], decoding.beams)
            tokens = dict(zip(short, outputs, strict=True))
            if self.origin.recipe and (rows := [row for row, clip in enumerate(short) if labels[clip] is not None]):
                clips = [short[row] for row in rows]
                sequences = [np.concatenate([prefixes[clip], labels[clip]]) for clip in clips]
                token_losses, owners = self._token_losses(encoded[rows], sequences, first=len(prefixes[0]))
                losses[clips] = np.bincount(owners, token_losses.cpu().numpy())
        capped = [self._hit_cap(tokens.get(clip, [])) for clip in range(len(batch))]
        for clip in set(range(len(batch))) - tokens.keys():
            tokens[clip] = self._transcribe_long(waves[clip], languages[clip], decoding.beams)
        decode = self.processor.tokenizer.decode
        hypotheses = [decode(tokens[clip], skip_special_tokens=True).strip() for clip in range(len(batch))]
        return transcript_records(batch, hypotheses, capped, losses.tolist())

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.processor.feature_extractor.save_pretrained(folder)  # faster-whisper reads its own file.

    @property
    def _packs(self) -> bool:
        return bool(self.model.training and self.origin.recipe and self.origin.recipe.pack)

    def _encode(self, waves: list[NDArray]) -> torch.Tensor:
        # One window already fills a CPU's cores, and more would not fit into its caches.
        groups = [[wave] for wave in waves] if self.device.type == "cpu" else [waves]
        return torch.cat([self.model.model.encoder(self._log_mel(group)).last_hidden_state for group in groups])

    def _frames(self, batch: Batch) -> NDArray:
        return -(-batch.length // self._frame_samples)

    def _kept_frames(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Their places, and the attention bias that weighs them and hides padding."""
        keys = keyed_bits(batch.seed, batch.epoch, batch.key)
        places, weights = zip(*map(self._thinning.keep, self._frames(batch).tolist(), keys), strict=True)
        bias = padded([np.log(row) for row in weights], -np.inf, np.float32)
        return self.tensor(padded(list(places), 0)), self.tensor(bias[:, None, None])

    def _languages(self, batch: Batch) -> list[str | None]:
        if not self.facts.multilingual:
            return [None] * len(batch)
        default = self.model.generation_config.language
        return [self.facts.codes.get(value, default) for value in batch.texts("language")]

    def _prefixes(self, batch: Batch) -> list[list[int]]:
        ids = self.model.generation_config

        def middle(code: str | None) -> list[int]:
            return [ids.lang_to_id[f"<|{code}|>"], ids.task_to_id["transcribe"]] if code else []

        return [
            [ids.decoder_start_token_id, *middle(code), ids.no_timestamps_token_id] for code in self._languages(batch)
        ]

    def _log_mel(self, waves: list[NDArray], samples: int | None = None) -> torch.Tensor:
        """The feature extractor's formula, but on the device and safe from autocast."""
        extractor = self.processor.feature_extractor
        audio = self.tensor(padded(waves, 0, np.float32))
        with torch.autocast(self.device.type, enabled=False):
            audio = torch.nn.functional.pad(audio, (0, (samples or self.facts.window_samples) - audio.shape[1]))
            window = torch.hann_window(extractor.n_fft, device=self.device)
            spectrum = torch.stft(audio, extractor.n_fft, extractor.hop_length, window=window, return_complex=True)
            filters = self.tensor(extractor.mel_filters.T.astype(np.float32))
            levels = (filters @ spectrum[..., :-1].abs().square()).clamp(min=1e-10).log10()
            return (torch.maximum(levels, levels.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4

    def _augmentation(self, batch: Batch, shape: torch.Size) -> NDArray:
        masked = np.zeros(shape, dtype=bool)
        for clip, frames in enumerate((batch.length // self.processor.feature_extractor.hop_length).tolist()):
            in_time, in_channels = self.spec_augment_masks(batch, clip, frames, shape[1])
            masked[clip, :, :frames] = in_time | in_channels[:, None]
        return masked

    def _token_losses(
        self, encoded: torch.Tensor, sequences: list, first: int, bias: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, NDArray]:
        """The loss of each token from position `first` on, and the sequence that holds it."""
        inputs = self.tensor(padded(sequences, self.facts.end_id)[:, :-1])
        targets = padded(sequences, IGNORED_LABEL)[:, 1:]
        targets[:, : first - 1] = IGNORED_LABEL
        places = np.flatnonzero(targets != IGNORED_LABEL)
        if bias is None:
            hidden = self.model.model.decoder(input_ids=inputs, encoder_hidden_states=encoded, use_cache=False)[0]
        else:
            hidden = decode_packed(self.model.model.decoder, inputs, encoded, bias)
        logits = self.model.proj_out(hidden.flatten(0, 1)[self.tensor(places)])
        losses = cross_entropy(logits.float(), self.tensor(targets.ravel()[places]), reduction="none")
        return losses, places // targets.shape[1]

    def _hit_cap(self, tokens: list[int]) -> bool:
        return len(tokens) >= self.facts.label_room and self.facts.end_id not in tokens

    def _search(self, encoded: torch.Tensor, languages: list[str | None], beams: int) -> list[list[int]]:
        sequences = self.model.generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=encoded),
            language=languages if self.facts.multilingual else None,
            num_beams=beams,
            force_unique_generate_call=True,
        )
        prefix_length = self.model.config.max_target_positions - self.facts.label_room
        return sequences[:, prefix_length:].tolist()

    def _transcribe_long(self, wave: NDArray, language: str | None, beams: int) -> list[int]:
        """Whisper's own way through a long recording: window by window, following its timestamps."""
        with torch.autocast(self.device.type, enabled=False):
            inputs = self.processor.feature_extractor(
                wave, sampling_rate=SAMPLE_RATE, truncation=False, padding="longest", return_tensors="pt"
            )
        features = inputs["input_features"].to(self.device)
        return self.model.generate(features, language=language, num_beams=beams, return_timestamps=True)[0].tolist()


TASK = WhisperRecognizer
