"""Whisper's loss and transcripts."""

from collections import Counter
from dataclasses import replace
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

from snaketune.config.train import Decoding
from snaketune.console import log
from snaketune.store import IGNORED_LABEL, SAMPLE_RATE
from snaketune.tasks.base import Origin, block_activations
from snaketune.tasks.examples import Batch, Examples, padded
from snaketune.tasks.speech.model import SpeechTask, transcript_records, waveforms
from snaketune.tasks.speech_seq2seq.decoding import decode_greedily
from snaketune.tasks.speech_seq2seq.packing import PACKED_UNTIL, pack
from snaketune.tasks.speech_seq2seq.prepare import WhisperFacts

_CLIPS_FOR_LANGUAGE = 9
_TYPICAL_LABELS = 64


class WhisperRecognizer(SpeechTask):
    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self.facts = WhisperFacts.read(origin.tokenizer)
        config = self.stored_config()
        self.choose_spec_augment(config)
        self.build(WhisperForConditionalGeneration, config)
        extractor = WhisperFeatureExtractor.from_pretrained(origin.weights)
        self.processor = WhisperProcessor(extractor, AutoTokenizer.from_pretrained(origin.tokenizer))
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
            generation.language = self.facts.language or getattr(generation, "language", None)

    def acquaint(self, held_out: Examples) -> None:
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

    def arrange(self, step: Batch, progress: float) -> Batch:
        step = super().arrange(step, progress)
        if not (self.origin.recipe and self.origin.recipe.pack and progress < PACKED_UNTIL):
            return step
        tokens = [len(labels) for labels in step.cells("labels")]
        groups = pack(step.length, tokens, self._languages(step), self.facts.window_samples, self.facts.label_room)
        return replace(step, group=groups)

    def positions(self, batch: Batch) -> NDArray:
        return np.full(len(np.unique(batch.group)), self.model.config.max_source_positions)

    def activation_values(self, length: int) -> int:
        config = self.model.config
        encoder = block_activations(length, config.d_model, config.encoder_layers, heads=0)
        return encoder + 4 * config.decoder_layers * length * config.d_model + 3 * _TYPICAL_LABELS * config.vocab_size

    def loss(self, batch: Batch) -> tuple[torch.Tensor, int]:
        windows = [np.flatnonzero(batch.group == group).tolist() for group in np.unique(batch.group)]
        waves, labels, prefixes = waveforms(batch), batch.cells("labels"), self._prefixes(batch)
        features = self._log_mel([np.concatenate([waves[clip] for clip in clips]) for clips in windows])
        if self.augments:
            features = features.masked_fill(self.tensor(self._augmentation(batch, windows, features.shape)), 0)
        sequences = [
            np.concatenate([prefixes[clips[0]], *(labels[clip][:-1] for clip in clips), [self.facts.end_id]])
            for clips in windows
        ]
        losses, _ = self._token_losses(self.model.model.encoder(features).last_hidden_state, sequences, first=1)
        return losses.sum(), len(losses)

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        waves, labels = waveforms(batch), batch.cells("labels")
        prefixes, languages = self._prefixes(batch), self._languages(batch)
        short = [clip for clip, wave in enumerate(waves) if len(wave) <= self.facts.window_samples]
        tokens: dict[int, list[int]] = {}
        losses = np.zeros(len(batch))
        if short:
            encoded = self.model.model.encoder(self._log_mel([waves[clip] for clip in short])).last_hidden_state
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

    def _languages(self, batch: Batch) -> list[str | None]:
        if not self.facts.multilingual:
            return [None] * len(batch)
        default = self.model.generation_config.language
        return [self.facts.codes.get(value, default) for value in batch.texts("language")]

    def _prefixes(self, batch: Batch) -> list[list[int]]:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        ids = self.model.generation_config

        def middle(language: str | None) -> list[int]:
            if language is None:
                return []
            code = TO_LANGUAGE_CODE.get(language.lower(), language).strip("<|>")
            return [ids.lang_to_id[f"<|{code}|>"], ids.task_to_id["transcribe"]]

        return [
            [ids.decoder_start_token_id, *middle(code), ids.no_timestamps_token_id] for code in self._languages(batch)
        ]

    def _log_mel(self, waves: list[NDArray]) -> torch.Tensor:
        """The feature extractor's formula, but on the device and safe from autocast."""
        extractor = self.processor.feature_extractor
        audio = self.tensor(padded(waves, 0, np.float32))
        with torch.autocast(self.device.type, enabled=False):
            audio = torch.nn.functional.pad(audio, (0, self.facts.window_samples - audio.shape[1]))
            window = torch.hann_window(extractor.n_fft, device=self.device)
            spectrum = torch.stft(audio, extractor.n_fft, extractor.hop_length, window=window, return_complex=True)
            filters = self.tensor(extractor.mel_filters.T.astype(np.float32))
            levels = (filters @ spectrum[..., :-1].abs().square()).clamp(min=1e-10).log10()
            return (torch.maximum(levels, levels.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4

    def _augmentation(self, batch: Batch, windows: list[list[int]], shape: torch.Size) -> NDArray:
        masked = np.zeros(shape, dtype=bool)
        for window, clips in zip(masked, windows, strict=True):
            edges = np.cumsum([0, *batch.length[clips]]) // self.processor.feature_extractor.hop_length
            for clip, start, end in zip(clips, edges, edges[1:], strict=False):
                in_time, in_channels = self.spec_augment_masks(batch, clip, end - start, shape[1])
                window[:, start:end] = in_time | in_channels[:, None]
        return masked

    def _token_losses(self, encoded: torch.Tensor, sequences: list, first: int) -> tuple[torch.Tensor, NDArray]:
        """The loss of each token from position `first` on, and the sequence that holds it."""
        inputs = self.tensor(padded(sequences, self.facts.end_id)[:, :-1])
        targets = padded(sequences, IGNORED_LABEL)[:, 1:]
        targets[:, : first - 1] = IGNORED_LABEL
        places = np.flatnonzero(targets != IGNORED_LABEL)
        hidden = self.model.model.decoder(input_ids=inputs, encoder_hidden_states=encoded, use_cache=False)[0]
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
