"""Whisper's loss and transcripts."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import (
    AutoTokenizer,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)
from transformers.modeling_outputs import BaseModelOutput

from snaketune.config.train import Decoding
from snaketune.store.rows import IGNORED_LABEL, SAMPLE_RATE
from snaketune.tasks.base import ModelSpec, block_activations, token_losses
from snaketune.tasks.examples import Batch, Examples
from snaketune.tasks.inputs import Inputs, padded, padded_targets, power_of_two, tensors, to_device
from snaketune.tasks.speech.model import AutoregressiveTask, Relabelled, transcript_records, waveforms, with_confidence
from snaketune.tasks.speech.transcriber import WhisperTranscriber, within_duration
from snaketune.tasks.speech.whisper.decoding import CachedDecoder, decode_greedily
from snaketune.tasks.speech.whisper.features import LogMel
from snaketune.tasks.speech.whisper.prepare import WhisperMetadata, stored_code
from snaketune.tasks.speech.whisper.subsampling import (
    SILENT_FRAMES_NEEDED,
    Thinning,
    decode_subsampled,
    encode_subsampled,
)
from snaketune.tasks.speech.whisper.windows import TimestampRules, WindowedBatch, WindowMaker
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.rng import keyed_bits

_CLIPS_FOR_LANGUAGE = 9
_TYPICAL_LABELS, _TYPICAL_WINDOW_LABELS = 64, 160


class WhisperRecognizer(AutoregressiveTask):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.metadata = WhisperMetadata.read(spec.tokenizer)
        config = self.stored_config()
        config._attn_implementation = "sdpa"  # Subsampling and decoding give the decoder no mask, and need it causal.
        self.choose_spec_augment(config)
        self.build(WhisperForConditionalGeneration, config)
        extractor = WhisperFeatureExtractor.from_pretrained(spec.weights)
        self.processor = WhisperProcessor(extractor, AutoTokenizer.from_pretrained(spec.tokenizer))
        self.log_mel = LogMel(extractor)
        self._thinning = Thinning(config.max_source_positions)
        self._frame_samples = self.metadata.window_samples // config.max_source_positions
        encoder = self.model.model.encoder
        encoder.embed_positions.requires_grad_(False)  # They are sinusoids, but loading thaws them.
        freeze = spec.train.freeze if spec.train else "nothing"
        for module in {"nothing": [], "features": [encoder.conv1, encoder.conv2], "encoder": [encoder]}[freeze]:
            module.requires_grad_(False)
        generation = self.model.generation_config
        generation.update(forced_decoder_ids=None, return_timestamps=False, num_beams=1)
        generation.max_length = config.max_target_positions
        if self.metadata.multilingual:
            generation.task = "transcribe"
            generation.language = self.metadata.language or stored_code(getattr(generation, "language", None))

    def detect_language(self, held_out: Examples) -> None:
        generation = self.model.generation_config
        if not self.metadata.multilingual or generation.language:
            return
        first = held_out.batch(np.arange(min(len(held_out), _CLIPS_FOR_LANGUAGE)))
        if self.metadata.codes and all(held_out.store.take(held_out.row, ["language"])["language"].to_pylist()):
            return
        heard = Counter(
            int(self.model.detect_language(self._features([wave[: self.metadata.window_samples]]))[0])
            for wave in waveforms(first)
        )
        generation.language = self.processor.tokenizer.decode([heard.most_common(1)[0][0]]).strip("<|>")
        log.warning('data.language is not set. Whisper hears "%s": set it if that is wrong.', generation.language)

    def augmentation(self, sample: Examples) -> Callable[[Batch], Batch]:
        if not self._learns_timestamps:
            return self.perturb_speed
        windows = WindowMaker(sample, self._languages(sample), self.timestamp_rules)
        return lambda step: self.perturb_speed(windows(step))

    @cached_property
    def timestamp_rules(self) -> TimestampRules:
        """The ids differ between Whisper's vocabularies. Generation takes all after `<|notimestamps|>` for times."""
        config, generation, ids = self.model.config, self.model.generation_config, self.processor.tokenizer.get_vocab()
        first, times = generation.no_timestamps_token_id + 1, config.max_source_positions
        if ids.get("<|0.00|>", first) != first or first + times >= config.vocab_size or "<|startofprev|>" not in ids:
            raise UserError(
                "train.timestamps needs Whisper's tokens for times and prompts, and this checkpoint's vocabulary "
                "lacks them or has them elsewhere than its generation_config.json says. Set train.timestamps: false."
            )
        latest = getattr(generation, "max_initial_timestamp_index", None)
        return TimestampRules(
            window=self.metadata.window_samples,
            step=self._frame_samples,
            first_id=first,
            latest_start=times if latest is None else latest,
            prompt_id=ids["<|startofprev|>"],
            end_id=self.metadata.end_id,
            positions=config.max_target_positions,
            prefix=config.max_target_positions - self.metadata.label_room - 1,
        )

    def positions(self, batch: Batch, training: bool) -> NDArray:
        if self._subsamples(training):
            return self._thinning.size(self._frames(batch))
        return np.full(len(batch), self._thinning.window)

    def activation_values(self, length: int) -> int:
        config = self.model.config
        encoder = block_activations(length, config.d_model, config.encoder_layers, heads=0)
        labels = _TYPICAL_WINDOW_LABELS if self._learns_timestamps else _TYPICAL_LABELS
        return encoder + 4 * config.decoder_layers * length * config.d_model + 3 * labels * config.vocab_size

    def blocks_read_directly(self) -> list[torch.nn.Module]:
        return list(self.model.model.decoder.layers)

    def collate(self, batch: Batch, training: bool) -> Inputs:
        inputs = self._label_inputs(batch, with_prefix=True, training=training)
        inputs |= self._heard(batch, self._subsamples(training))
        if training and self.model.config.apply_spec_augment:
            inputs |= tensors(masked=self._spec_augment(batch, inputs["samples"]))
        return inputs

    def fast_logits(self, inputs: Inputs) -> torch.Tensor:
        encoder, features = self.model.model.encoder, self._input_features(inputs)
        if "kept_frames" in inputs:
            return self._decode(encode_subsampled(encoder, features, inputs["kept_frames"], inputs["bias"]), inputs)
        return self._decode(encoder(features).last_hidden_state, inputs)

    def reference_logits(self, inputs: Inputs) -> torch.Tensor:
        body = self.model.model
        body._mask_input_features = lambda features, **_: features  # `collate` has drawn SpecAugment's masks.
        try:
            output = self.model(self._input_features(inputs), decoder_input_ids=inputs["tokens"], use_cache=False)
        finally:
            del body._mask_input_features
        return output.logits[0, inputs["places"]]

    def fast_and_reference_logits(self, probe: Batch) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        yield from super().fast_and_reference_logits(probe)
        # The other two decoders need no real audio to show that they attend to the right things.
        config, random = self.model.config, torch.Generator().manual_seed(0)
        encoded = torch.randn(2, 8, config.d_model, generator=random).to(self.device)
        tokens = torch.randint(config.vocab_size, (2, 6), generator=random).to(self.device)
        reference = self.model(encoder_outputs=(encoded[:, :7],), decoder_input_ids=tokens, use_cache=False).logits
        decoder = CachedDecoder(self.model, encoded[:, :7])
        yield torch.stack([decoder.next_logits(part) for part in tokens.split([4, 1, 1], 1)], 1), reference[:, 3:]
        bias = encoded.new_zeros(2, 1, 1, 8)
        bias[..., 7] = -torch.inf
        yield self.model.proj_out(decode_subsampled(self.model.model.decoder, tokens, encoded, bias)), reference

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        audio, labels = batch.cells("audio"), batch.cells("labels")
        prefixes, languages = self._prefixes(batch), self._languages(batch)
        short = np.flatnonzero(batch.length <= self.metadata.window_samples).tolist()
        tokens: dict[int, list[int]] = {}
        losses, own_losses = np.zeros(len(batch)), np.full(len(batch), np.inf)
        if short:
            encoded = self._encode(waveforms(batch.only(np.array(short))))
            if decoding.beams == 1 and self.uses_fast_path:
                given = torch.tensor([prefixes[clip] for clip in short], device=self.device)
                outputs = decode_greedily(self.model, encoded, given)
            else:
                outputs = self._search(encoded, [languages[clip] for clip in short], decoding.beams)
            tokens = dict(zip(short, outputs, strict=True))
            if self.gives_confidence:
                # A loop is not trained on, and its logits would take the memory of dozens of clips.
                said = [np.array(output[:1] if self._hit_cap(output) else output) for output in outputs]
                heard = Relabelled(**vars(batch.only(np.array(short))), labels=said)
                own_losses[short] = self._clip_losses(encoded, heard) / list(map(len, said))
            if self.spec.train and (rows := [row for row, clip in enumerate(short) if labels[clip] is not None]):
                clips = [short[row] for row in rows]
                losses[clips] = self._clip_losses(encoded[rows], batch.only(np.array(clips)))
        decode = self.processor.tokenizer.decode
        hypotheses, capped = [], []
        for clip, samples in enumerate(audio):
            if clip in tokens:
                whole = decode(tokens[clip], skip_special_tokens=True).strip()
                hypotheses.append(within_duration(whole, len(samples) / SAMPLE_RATE))
                capped.append(self._hit_cap(tokens[clip]) or hypotheses[-1] != whole)
            else:
                transcript = self.transcriber(languages[clip], decoding.beams).transcribe(samples)
                hypotheses.append(transcript.text)
                capped.append(transcript.hit_length_cap)
        records = transcript_records(batch, hypotheses, capped, losses.tolist())
        return with_confidence(records, own_losses) if self.gives_confidence else records

    def _hit_cap(self, tokens: list[int]) -> bool:
        return len(tokens) >= self.metadata.label_room and self.metadata.end_id not in tokens

    def score_forced(self, batch: Batch) -> list[dict[str, Any]]:
        """Hears the clips as training does, so with subsampled silence it costs a tenth of decoding them."""
        if not len(batch := batch.only(self._trainable(batch))):
            return []
        inputs = self._heard(batch, self._subsamples(training=True)) | self._label_inputs(batch, with_prefix=False)
        owners = _owners(inputs)
        inputs = to_device(inputs, self.device)
        logits, targets = self.logits(inputs), inputs["targets"]
        by_token = {
            "loss": token_losses(logits, targets),
            "token_errors": logits.argmax(-1) != targets,
            "targets": torch.ones_like(targets),
        }
        by_clip = {name: np.bincount(owners, values.cpu().numpy(), len(batch)) for name, values in by_token.items()}
        return [{name: float(values[clip]) for name, values in by_clip.items()} for clip in range(len(batch))]

    def transcriber(self, language: str | None, beams: int) -> WhisperTranscriber:
        processor = self.processor
        return WhisperTranscriber(self.model, processor.feature_extractor, processor.tokenizer, language, beams)

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.processor.feature_extractor.save_pretrained(folder)  # faster-whisper reads its own file.

    @property
    def _learns_timestamps(self) -> bool:
        return bool(self.spec.train and self.spec.train.timestamps)

    @property
    def _rounds_shapes(self) -> bool:
        """Each set of shapes is a CUDA graph of its own, so the cheap sides of a batch are rounded coarsely."""
        return self.device.type == "cuda" and self.uses_fast_path

    def _subsamples(self, training: bool) -> bool:
        return bool(training and self.uses_fast_path and self.spec.train and self.spec.train.subsample_silence)

    def _heard(self, batch: Batch, subsamples: bool) -> Inputs:
        frames, inputs = self._thinning.window, {}
        if subsamples:
            inputs = self._kept_frames(batch)
            needed = min(self._frames(batch).max() + SILENT_FRAMES_NEEDED, frames)
            frames = inputs["kept_frames"].shape[1] if self._rounds_shapes else int(needed)  # One shape for both.
        return inputs | self._audio_inputs(waveforms(batch), frames * self._frame_samples)

    def _audio_inputs(self, waves: list[NDArray], samples: int) -> Inputs:
        if self.uses_fast_path:
            length = min(power_of_two(max(map(len, waves))), samples) if self._rounds_shapes else None
            return tensors(audio=padded(waves, 0, np.float32, length)) | {"samples": samples}
        with torch.autocast("cpu", enabled=False):
            made = self.processor.feature_extractor(waves, sampling_rate=SAMPLE_RATE, max_length=samples)
        return tensors(features=np.array(made["input_features"], np.float32)) | {"samples": samples}

    def _input_features(self, inputs: Inputs) -> torch.Tensor:
        features = self.log_mel(inputs["audio"], inputs["samples"]) if "audio" in inputs else inputs["features"]
        return features.masked_fill(inputs["masked"], 0) if "masked" in inputs else features

    def _features(self, waves: list[NDArray]) -> torch.Tensor:
        return self._input_features(to_device(self._audio_inputs(waves, self.metadata.window_samples), self.device))

    def _encode(self, waves: list[NDArray]) -> torch.Tensor:
        # One window already fills a CPU's cores, and more would not fit into its caches.
        groups = [[wave] for wave in waves] if self.device.type == "cpu" else [waves]
        return torch.cat([self.model.model.encoder(self._features(group)).last_hidden_state for group in groups])

    def _frames(self, batch: Batch) -> NDArray:
        return -(-batch.length // self._frame_samples)

    def _kept_frames(self, batch: Batch) -> Inputs:
        """Gives their places [clips, kept], and the bias [clips, 1, 1, kept] that weighs them and hides padding."""
        keys = keyed_bits(batch.seed, batch.epoch, batch.key)
        places, weights = zip(*map(self._thinning.keep, self._frames(batch).tolist(), keys), strict=True)
        length = self.padded_length(max(map(len, places)), self._thinning.window)
        bias = padded([np.log(row) for row in weights], -np.inf, np.float32, length)
        return tensors(kept_frames=padded(list(places), 0, length=length), bias=bias[:, None, None])

    def _languages(self, clips: Examples) -> list[str | None]:
        if not self.metadata.multilingual:
            return [None] * len(clips)
        default, given = self.model.generation_config.language, clips.store.take(clips.row, ["language"])["language"]
        return [self.metadata.codes.get(value, default) for value in given.to_pylist()]

    def _prefixes(self, batch: Batch) -> list[list[int]]:
        ids = self.model.generation_config

        def middle(code: str | None) -> list[int]:
            return [ids.lang_to_id[f"<|{code}|>"], ids.task_to_id["transcribe"]] if code else []

        return [
            [ids.decoder_start_token_id, *middle(code), ids.no_timestamps_token_id] for code in self._languages(batch)
        ]

    def _spec_augment(self, batch: Batch, samples: int) -> NDArray:
        channels, hop = self.model.config.num_mel_bins, self.processor.feature_extractor.hop_length
        masked = np.zeros((len(batch), channels, samples // hop), dtype=bool)
        for clip, frames in enumerate((batch.length // hop).tolist()):
            in_time, in_channels = self.spec_augment_masks(batch, clip, frames, channels)
            masked[clip, :, :frames] = in_time | in_channels[:, None]
        return masked

    def _label_inputs(self, batch: Batch, with_prefix: bool, training: bool = False) -> Inputs:
        """Gives the decoder's tokens, and the targets with their places among them. Training learns the prefix."""
        parts = list(self._decoder_parts(batch))
        sequences = [np.concatenate(each) for each in parts]
        rounded = power_of_two if training and self._rounds_shapes else int
        length = min(rounded(max(map(len, sequences)) - 1), self.model.config.max_target_positions)
        targets = padded([row[1:] for row in sequences], IGNORED_LABEL, length=length)
        for row, (prompt, prefix, _) in zip(targets, parts, strict=True):
            row[: len(prompt) + (0 if with_prefix else len(prefix) - 1)] = IGNORED_LABEL
        tokens = padded([row[:length] for row in sequences], self.metadata.end_id, length=length)
        return tensors(tokens=tokens) | padded_targets(targets, rounded)

    def _decoder_parts(self, batch: Batch) -> Iterator[tuple[list[int], list[int], Any]]:
        """Yields each example's prompt, prefix and labels. The prompt and the start token are never targets."""
        windows = batch.windows if isinstance(batch, WindowedBatch) else [None] * len(batch)
        examples = zip(self._prefixes(batch), batch.cells("labels"), windows, batch.length.tolist(), strict=True)
        for prefix, labels, window, length in examples:
            if window:
                yield window.prompt, prefix[:-1], window.labels(self.timestamp_rules, length)
            else:
                yield [], prefix, [] if labels is None else labels

    def _decode(self, encoded: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        """Gives the logits at the targets' places only, [places, vocabulary]."""
        decoder = self.model.model.decoder
        if "bias" in inputs:
            hidden = decode_subsampled(decoder, inputs["tokens"], encoded, inputs["bias"])
        else:
            hidden = decoder(input_ids=inputs["tokens"], encoder_hidden_states=encoded, use_cache=False)[0]
        return self.model.proj_out(hidden.flatten(0, 1)[inputs["places"]])

    def _clip_losses(self, encoded: torch.Tensor, batch: Batch) -> NDArray:
        inputs = self._label_inputs(batch, with_prefix=False)
        owners = _owners(inputs)
        inputs = to_device(inputs, self.device)
        losses = token_losses(self._decode(encoded, inputs), inputs["targets"])
        return np.bincount(owners, losses.cpu().numpy(), minlength=len(batch))

    def _search(self, encoded: torch.Tensor, languages: list[str | None], beams: int) -> list[list[int]]:
        sequences = self.model.generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=encoded),
            language=languages if self.metadata.multilingual else None,
            num_beams=beams,
            force_unique_generate_call=True,
        )
        prefix_length = self.model.config.max_target_positions - self.metadata.label_room
        return sequences[:, prefix_length:].tolist()


def _owners(inputs: Inputs) -> NDArray:
    """Gives the clip of each target."""
    return inputs["places"].numpy() // inputs["tokens"].shape[1]
