"""Audio of any length to text with times: for scoring, `snaketune predict` and the registered model.

MLflow stores this file with a champion, so it imports nothing of snaketune.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

RATE = 16_000
CTC_WINDOW = 30 * RATE
SHORTEST_CTC_INPUT = RATE // 20  # A clip may be shorter than the convolutions' window.

Progress = Callable[[float], Any]
"""Is told how many seconds are done."""
Emission = tuple[int, int]
"""A label, and the frame at which it is emitted."""
CtcDecoder = Callable[[NDArray[np.float32]], list[Emission]]
"""From a whole recording's log-probabilities, frames by symbols, to its labels in order, without blanks."""

_CHARACTERS_A_SECOND, _SPARE_CHARACTERS = 30, 10  # Fast speech has about 22 a second.
_CTC_CONTEXT = 3 * RATE
_PROMPTED_WINDOW, _PROMPTED_TOKENS = 30 * RATE, 448
_WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"
_CUE_SECONDS, _CUE_CHARACTERS, _PAUSE_BETWEEN_CUES = 7.0, 84, 0.6  # 84 are two lines of a subtitle.
_LEVEL_FRAME = RATE // 10
_SILENT_LEVEL = 1e-4  # -80 dB of full scale: no microphone is this quiet.
_SPEECH_SHARE, _PAUSE_SHARE = 0.2, 0.03  # Of the loudest speech nearby: 14 and 30 dB below it.
_ABOVE_FLOOR, _FLOOR_SHARE = 2.5, 0.1  # 8 dB above the quietest stretches, and at least 20 dB below the loudest.
_NO_SPEECH_LEVEL = 1e-3  # -60 dB. Below it, a recording that is all noise floor is silent too.
_LONG_PAUSE, _MARGIN, _SHORTEST_SEGMENT = RATE, RATE // 5, RATE // 100


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str
    words: list["Segment"] = field(default_factory=list)
    """CTC only."""


@dataclass(frozen=True)
class Transcript:
    text: str
    segments: list[Segment]
    """In order, without overlap, and inside the recording."""
    hit_length_cap: bool = False


def most_characters(seconds: float) -> int:
    """Bounds the transcript of so much audio, so that a repetition loop cannot outweigh a whole test set.

    It counts characters and not tokens, of which some scripts need ten times as many as English.
    """
    return _SPARE_CHARACTERS + int(_CHARACTERS_A_SECOND * seconds)


def within_duration(text: str, seconds: float) -> str:
    return text[: most_characters(seconds)].rstrip()


def load_transcriber(
    folder: Path | str, trust_remote_code: bool = False, decoder: CtcDecoder | None = None
) -> "CtcTranscriber | WhisperTranscriber | PromptedTranscriber":
    import transformers

    trust = {"trust_remote_code": trust_remote_code}
    config = transformers.AutoConfig.from_pretrained(folder, **trust)
    is_ctc = type(config) in transformers.MODEL_FOR_CTC_MAPPING
    kind = transformers.AutoModelForCTC if is_ctc else transformers.AutoModelForSpeechSeq2Seq
    # On a GPU it would look for kernels on the Hub.
    model = kind.from_pretrained(folder, dtype=torch.float32, use_kernels=False, **trust)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    if not is_ctc and config.model_type != "whisper":
        return PromptedTranscriber(model, transformers.AutoProcessor.from_pretrained(folder, **trust))
    parts = (
        model,
        transformers.AutoFeatureExtractor.from_pretrained(folder, **trust),
        transformers.AutoTokenizer.from_pretrained(folder, **trust),
    )
    if not is_ctc:
        return WhisperTranscriber(*parts)
    return (SubwordTranscriber if config.model_type == "parakeet_ctc" else CtcTranscriber)(*parts, decoder)


@dataclass
class CtcTranscriber:
    model: Any
    extractor: Any
    tokenizer: Any
    decoder: CtcDecoder | None = None
    """None is greedy."""

    @property
    def hop(self) -> int:
        """Samples from one frame to the next."""
        return self.model.config.inputs_to_logits_ratio

    def transcribe(self, samples: NDArray, timed: bool = False, progress: Progress | None = None) -> Transcript:
        """`samples` are mono at 16 kHz: int16, or floats in [-1, 1]. CTC has its times whether `timed` or not."""
        return self.decode(self.log_probabilities(samples, progress).cpu().numpy(), len(samples) / RATE)

    @torch.no_grad()
    def log_probabilities(self, samples: NDArray, progress: Progress | None = None) -> torch.Tensor:
        """Gives [frames, symbols] for all the audio, from windows that overlap so that each frame has context."""
        hop = self.hop
        context = _CTC_CONTEXT // hop * hop
        parts, start = [], 0
        while True:
            is_last = start + CTC_WINDOW >= len(samples)
            end = len(samples) if is_last else start + CTC_WINDOW // hop * hop - context
            logits = self._logits(samples[start : start + CTC_WINDOW])
            parts.append(logits[context // hop if start else 0 : None if is_last else (end - start) // hop])
            if progress:
                progress(end / RATE)
            if is_last:
                return torch.cat(parts).log_softmax(-1, dtype=torch.float32)
            start = end - context

    def decode(self, log_probabilities: NDArray[np.float32], seconds: float) -> Transcript:
        emissions = (self.decoder or self._greedy)(log_probabilities)
        labels = [label for label, _ in emissions]
        frame = self.hop / RATE
        texts = self.tokenizer.convert_ids_to_tokens(labels)
        symbols = [
            Segment(round(at * frame, 3), round(min((at + 1) * frame, seconds), 3), text)
            for (_, at), text in zip(emissions, texts, strict=True)
        ]
        text = self.tokenizer.decode(labels, group_tokens=False, skip_special_tokens=False)
        return Transcript(text, list(self._cues(self._words(symbols))))

    def _words(self, symbols: list[Segment]) -> list[list[Segment]]:
        spaces = {self.tokenizer.word_delimiter_token, " "}
        return [list(run) for is_space, run in groupby(symbols, lambda each: each.text in spaces) if not is_space]

    def _logits(self, samples: NDArray) -> torch.Tensor:
        wave = np.pad(_as_floats(samples), (0, max(0, SHORTEST_CTC_INPUT - len(samples))))
        # w2v-BERT's extractor would pad an odd frame, and the model would hear that.
        unpadded = {"return_attention_mask": False, "pad_to_multiple_of": None}
        inputs = self.extractor(wave, sampling_rate=RATE, return_tensors="pt", **unpadded)
        return self.model(**inputs.to(self.model.device)).logits[0]

    def _greedy(self, log_probabilities: NDArray[np.float32]) -> list[Emission]:
        best = log_probabilities.argmax(-1)
        frames = np.flatnonzero((np.diff(best, prepend=-1) != 0) & (best != self.tokenizer.pad_token_id))
        return list(zip(best[frames].tolist(), frames.tolist(), strict=True))

    def _cues(self, runs: list[list[Segment]]) -> Iterator[Segment]:
        for are_words, group in groupby(runs, _fits_a_cue):
            if are_words:
                cues = _cut_into_cues([self._joined(run, "") for run in group])
            else:  # A language without spaces
                cues = ([self._joined(part, "")] for run in group for part in _cut_into_cues(run))
            yield from (replace(self._joined(words, " "), words=words) for words in cues)

    def _joined(self, parts: list[Segment], separator: str) -> Segment:
        text = separator.join(part.text for part in parts)
        is_lowered = getattr(self.tokenizer, "do_lower_case", False)
        return Segment(parts[0].start, parts[-1].end, text.lower() if is_lowered else text)


class SubwordTranscriber(CtcTranscriber):
    """Parakeet marks the start of a word in its first subword."""

    @property
    def hop(self) -> int:
        return self.extractor.hop_length * self.model.config.encoder_config.subsampling_factor

    def _words(self, symbols: list[Segment]) -> list[list[Segment]]:
        words: list[list[Segment]] = [[]]
        for symbol in symbols:
            words += [[]] if symbol.text.startswith(_WORD_START) else []
            words[-1] += [replace(symbol, text=text)] if (text := symbol.text.lstrip(_WORD_START)) else []
        return list(filter(None, words))

    def _logits(self, samples: NDArray) -> torch.Tensor:
        wave = np.pad(_as_floats(samples), (0, max(0, SHORTEST_CTC_INPUT - len(samples))))
        with torch.autocast("cpu", enabled=False):
            inputs = self.extractor(wave, sampling_rate=RATE, return_tensors="pt")
        # The extractor adds a frame of padding, for which the model may write a frame too.
        frames = -(-int(inputs["attention_mask"].sum()) * self.extractor.hop_length // self.hop)
        return self.model(**inputs.to(self.model.device)).logits[0, :frames]


@dataclass
class PromptedTranscriber:
    """Any model that writes after its processor's prompt. It tells no times, so each window is a segment."""

    model: Any
    processor: Any
    beams: int = 1

    @property
    def extractor(self) -> Any:
        return self.processor.feature_extractor

    @property
    def prompt_key(self) -> str:
        return "decoder_input_ids" if self.model.config.is_encoder_decoder else "input_ids"

    def request(self, samples: NDArray) -> dict[str, torch.Tensor]:
        """Makes the model's inputs for one clip, with all the tokens that stand before its transcript."""
        wave = np.pad(_as_floats(samples), (0, max(0, _LEVEL_FRAME - len(samples))))
        generation = self.model.generation_config
        with torch.autocast("cpu", enabled=False):
            if hasattr(self.processor, "apply_transcription_request"):
                arguments = getattr(generation, "transcription_request", {})
                inputs = dict(self.processor.apply_transcription_request(wave, **arguments))
            else:
                inputs = dict(self.processor(wave, sampling_rate=RATE, return_tensors="pt"))
        if self.model.config.is_encoder_decoder:  # As `generate` would.
            prompt = inputs[self.prompt_key][0].tolist() if self.prompt_key in inputs else []
            start = [generation.decoder_start_token_id]
            inputs[self.prompt_key] = torch.tensor([prompt if prompt[:1] == start else start + prompt])
            inputs.pop("decoder_attention_mask", None)
        return {name: value for name, value in inputs.items() if isinstance(value, torch.Tensor)}

    def transcribe(self, samples: NDArray, timed: bool = False, progress: Progress | None = None) -> Transcript:
        """`samples` are mono at 16 kHz: int16, or floats in [-1, 1]."""
        segments, start, hit_cap = [], 0, False
        while start < len(samples):
            wave = _as_floats(samples[start : start + _PROMPTED_WINDOW])
            wave = wave if start + len(wave) == len(samples) else _until_pause(wave)
            whole, has_ended = self._generate(wave)
            text, end = within_duration(whole, len(wave) / RATE), start + len(wave)
            segments += [Segment(start * 1000 // RATE / 1000, end * 1000 // RATE / 1000, text)] if text else []
            start, hit_cap = end, hit_cap or text != whole or not has_ended
            if progress:
                progress(start / RATE)
        return Transcript(" ".join(segment.text for segment in segments), segments, hit_cap)

    @torch.no_grad()
    def _generate(self, wave: NDArray) -> tuple[str, bool]:
        inputs = {name: value.to(self.model.device) for name, value in self.request(wave).items()}
        start, config = inputs[self.prompt_key].shape[1], self.model.config.get_text_config()
        length = min(start + _PROMPTED_TOKENS, getattr(config, "max_position_embeddings", start + _PROMPTED_TOKENS))
        # A sharded model would wait for ranks that have other clips.
        search = {"num_beams": self.beams, "do_sample": False, "synced_gpus": False}
        tokens = self.model.generate(**inputs, **search, max_length=length)[0, start:].tolist()
        text = self.processor.tokenizer.decode(tokens, skip_special_tokens=True)
        # Qwen3-ASR first writes the language, if it was not told.
        text = text.rpartition("<asr_text>")[2].strip()
        return text, tokens[-1] in np.ravel(self.model.generation_config.eos_token_id)


@dataclass
class WhisperTranscriber:
    """It goes window by window. No earlier text is given as a prompt, so a repetition loop stays in its window."""

    model: Any
    extractor: Any
    tokenizer: Any
    language: str | None = None
    """None is the model's own, or else the one that it hears."""
    beams: int = 1

    def transcribe(self, samples: NDArray, timed: bool = False, progress: Progress | None = None) -> Transcript:
        """`samples` are mono at 16 kHz: int16, or floats in [-1, 1].

        What fits one window is decoded without timestamps, as test clips are, unless it is to be `timed`.
        """
        window = self.extractor.n_samples
        if len(samples) <= window and not timed:
            tokens, is_capped = self._generate(_as_floats(samples), timestamps=False)
            whole, seconds = self._text(tokens).strip(), len(samples) / RATE
            text = within_duration(whole, seconds)
            return Transcript(text, [Segment(0.0, seconds, text)] if text else [], is_capped or text != whole)
        segments: list[Segment] = []
        start, hit_cap, silence = 0, False, _level_of_silence(samples)
        while start < len(samples):
            wave = _as_floats(samples[start : start + window])
            # Whisper invents text for silence, and starts its first segment with the window.
            is_empty = len(wave) < _LEVEL_FRAME or _levels(wave).max() <= silence
            done = len(wave) if is_empty else _lead(wave, silence)
            if not done:
                wave = wave if start + window >= len(samples) else _until_pause(wave)
                unbounded, done, is_capped = self._segments(wave)
                found = _within_characters(unbounded, most_characters(len(wave) / RATE))
                segments += [_without_long_pauses(*each, wave, start) for each in found]
                hit_cap |= is_capped or found != unbounded
            start += done
            if progress:
                progress(start / RATE)
        # Whisper's own spaces join the segments, since not every language has any.
        text = "".join(segment.text for segment in segments).strip()
        return Transcript(text, [replace(segment, text=segment.text.strip()) for segment in segments], hit_cap)

    def _segments(self, wave: NDArray) -> tuple[list[tuple[int, int, str]], int, bool]:
        """Gives a window's segments in samples, how many samples they settle, and whether one hit the cap."""
        tokens, is_capped = self._generate(wave, timestamps=True)
        first_timestamp = self.model.generation_config.no_timestamps_token_id + 1
        step = self.extractor.n_samples // self.model.config.max_source_positions
        segments: list[tuple[int, int, str]] = []
        start, unclosed = 0, []
        for token in tokens:
            if token < first_timestamp:
                unclosed.append(token)
                continue
            time = max(start, min((token - first_timestamp) * step, len(wave)))
            if unclosed:
                segments.append((start, time, self._text(unclosed)))
            start, unclosed = time, []
        end = segments[-1][1] if segments else 0
        # It stops before a sentence that the window cuts, and after tuning on short clips also for no reason.
        is_unfinished = bool(unclosed) or start > end or _has_speech_after(wave, end)
        if is_unfinished and _MARGIN <= end < len(wave) - _MARGIN:
            return _with_text(segments), end, False
        if unclosed:
            segments.append((start, len(wave), self._text(unclosed)))
        return _with_text(segments), len(wave), is_capped

    @torch.no_grad()
    def _generate(self, wave: NDArray, timestamps: bool) -> tuple[list[int], bool]:
        """Gives the tokens of text and times, and whether the decoder ran out of room."""
        with torch.autocast("cpu", enabled=False):
            features = self.extractor(wave, sampling_rate=RATE, return_tensors="pt")["input_features"]
        tokens = self.model.generate(
            features.to(self.model.device),
            language=self.language,
            num_beams=self.beams,
            return_timestamps=timestamps,
            force_unique_generate_call=True,
        )[0].tolist()
        end, last_special = self.tokenizer.eos_token_id, self.model.generation_config.no_timestamps_token_id
        return [token for token in tokens if not end <= token <= last_special], end not in tokens

    def _text(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)


def _within_characters(segments: list[tuple[int, int, str]], room: int) -> list[tuple[int, int, str]]:
    kept = []
    for start, end, text in segments:
        if text[:room].strip():
            kept.append((start, end, text[:room]))
        room = max(0, room - len(text))
    return kept


def _with_text(segments: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    """A segment that has no length, as one past the audio's end, is joined to the one before it."""
    kept: list[tuple[int, int, str]] = []
    for start, end, text in segments:
        if not text.strip():
            continue
        start = max(start, kept[-1][1]) if kept else start
        if end - start >= _SHORTEST_SEGMENT:
            kept.append((start, end, text))
        else:
            earlier = kept.pop() if kept else (0, _SHORTEST_SEGMENT, "")
            kept.append((earlier[0], max(earlier[1], end), earlier[2] + text))
    return kept


def _as_floats(samples: NDArray) -> NDArray[np.float32]:
    return samples.astype(np.float32) / np.float32(32768 if samples.dtype == np.int16 else 1)


def _levels(wave: NDArray) -> NDArray:
    """Gives the root mean square of each tenth of a second."""
    frames = np.pad(wave, (0, -len(wave) % _LEVEL_FRAME if len(wave) else _LEVEL_FRAME))
    return frames.reshape(-1, _LEVEL_FRAME).std(axis=1)


def _level_of_silence(samples: NDArray) -> float:
    """It lies a little above the recording's noise floor, and far below its speech."""
    minutes = (samples[start : start + 60 * RATE] for start in range(0, len(samples), 60 * RATE))
    levels = np.concatenate([np.zeros(0), *(_levels(_as_floats(minute)) for minute in minutes)])
    if not len(levels := levels[levels > _SILENT_LEVEL]):
        return _SILENT_LEVEL
    floor, loud = np.quantile(levels, [0.05, 0.999])
    return float(min(_ABOVE_FLOOR * floor, max(_FLOOR_SHARE * loud, _NO_SPEECH_LEVEL)))


def _lead(wave: NDArray, level: float) -> int:
    """Counts the samples that can go from the start: a long stretch below `level`, but for a margin."""
    quiet = int((_levels(wave) > level).argmax()) * _LEVEL_FRAME
    return quiet - _MARGIN if quiet >= _LONG_PAUSE else 0


def _until_pause(wave: NDArray) -> NDArray:
    """Cuts the wave at the quietest moment of its last third, so that the window cuts no word."""
    levels = np.convolve(np.square(_levels(wave)), np.ones(3), "valid")
    earliest = 2 * len(levels) // 3
    return wave[: (earliest + int(levels[earliest:].argmin())) * _LEVEL_FRAME + 3 * _LEVEL_FRAME // 2]


def _has_speech_after(wave: NDArray, end: int) -> bool:
    """Looks for half a second or more that is about as loud as what came before."""
    return int((_levels(wave[end:]) > _SPEECH_SHARE * _levels(wave[:end]).max()).sum()) >= 5


def _without_long_pauses(start: int, end: int, text: str, wave: NDArray, offset: int) -> Segment:
    """Whisper counts the pause before a sentence, and often the one after it, to the sentence."""
    own = wave[start:end]
    loudest, background = _levels(own).max(), np.quantile(_levels(wave), 0.05)
    quiet = np.clip(2 * background, _PAUSE_SHARE * loudest, _SPEECH_SHARE * loudest)
    start, end = start + _lead(own, quiet), end - _lead(own[::-1], quiet)
    return Segment((offset + start) * 1000 // RATE / 1000, (offset + end) * 1000 // RATE / 1000, text)


def _fits_a_cue(parts: list[Segment]) -> bool:
    characters = sum(len(part.text) + 1 for part in parts) - 1
    return parts[-1].end - parts[0].start <= _CUE_SECONDS and characters <= _CUE_CHARACTERS


def _cut_into_cues(parts: list[Segment]) -> Iterator[list[Segment]]:
    """Cuts at each pause, and where a cue would grow too long at the widest gap of its second half."""
    cue: list[Segment] = []
    for part in parts:
        if cue and part.start - cue[-1].end >= _PAUSE_BETWEEN_CUES:
            yield cue
            cue = []
        cue.append(part)
        while len(cue) > 1 and not _fits_a_cue(cue):
            cut = max(range(len(cue) - 1, (len(cue) - 1) // 2, -1), key=lambda at: cue[at].start - cue[at - 1].end)
            yield cue[:cut]
            cue = cue[cut:]
    if cue:
        yield cue
