"""`train.timestamps`: windows of several clips with their times, as Whisper meets them in a long recording.

A step keeps its number of examples. In each epoch a clip stands alone, opens such a window, or lends its room tone to
a window of silence.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from numpy.typing import NDArray

from snaketune.store.rows import SAMPLE_RATE
from snaketune.tasks.examples import Batch, Examples
from snaketune.tasks.speech.whisper.neighbours import NONE, Neighbours
from snaketune.utils.rng import keyed_bits, keyed_uniform

Draw = Callable[[], float]

_ALONE_SHARE, _SILENT_SHARE = 0.4, 0.05  # Short clips are decoded without timestamps, so that has to be learnt too.
_PROMPT_SHARE = 0.4
_SHORT_SHARE, _CUT_SHARE = 0.2, 0.5  # Of windows: a recording's last one, and those that end within a sentence.
_LONG_PAUSE_SHARE = 0.1
_PAUSE, _LONG_PAUSE = 1 / 30, 1 / 4  # The longest, as shares of the window.
_FRAME = SAMPLE_RATE // 20
_QUIET = 0.03  # Of a clip's loudest frame: 30 dB below it.
_TONE_SAMPLES = 1 << 15
_STREAM = 4  # Apart from the draws of augmentation and subsampling.


@dataclass(frozen=True)
class TimestampRules:
    """What a checkpoint's generation allows."""

    window: int
    """In samples, like `step`."""
    step: int
    first_id: int
    latest_start: int
    """The largest index of a window's first timestamp."""
    prompt_id: int
    end_id: int
    positions: int
    """Of the decoder."""
    prefix: int
    """The start token, and any for language and task."""


@dataclass(frozen=True)
class Piece:
    """A clip in a window. All is in samples from the window's start."""

    row: int
    at: int
    start: int
    end: int | None
    """Of its speech. None if the window cuts it."""
    tokens: list[int]


@dataclass(frozen=True)
class Window:
    pieces: list[Piece]
    length: int
    prompt: list[int]

    def labels(self, rules: TimestampRules, length: int) -> list[int]:
        """Gives what follows the prefix. Speed perturbation may have stretched the window to another `length`."""
        return [*(_timed(self.pieces, rules, length / self.length) or [rules.first_id]), rules.end_id]


@dataclass(frozen=True)
class WindowedBatch(Batch):
    windows: NDArray
    """For each example its `Window`, or None where the clip stands alone."""

    def cells(self, name: str) -> list:
        cells = super().cells(name)
        if name != "audio":
            return cells
        own = zip(cells, self.windows, keyed_bits(self.seed, self.epoch, self.key, _STREAM), strict=True)
        return [self._audio(window, _room_tone(clip, key)) if window else clip for clip, window, key in own]

    def _audio(self, window: Window, tone: NDArray) -> NDArray:
        audio = np.resize(tone, window.length)
        clips = self.store.cells("audio", [piece.row for piece in window.pieces])
        for piece, clip in zip(window.pieces, clips, strict=True):
            assert clip is not None
            audio[piece.at : piece.at + len(clip)] = clip[: window.length - piece.at]
        return audio


class WindowMaker:
    """Its windows hold clips of the sample alone, and depend only on that, the seed, the epoch and the clip."""

    def __init__(self, sample: Examples, languages: list[str | None], rules: TimestampRules) -> None:
        self._sample, self._rules = sample, rules
        self._neighbours = Neighbours.of(sample.store, sample.row)
        self._by_row = np.argsort(sample.row)
        self._sorted_rows = sample.row[self._by_row]
        _, self._language = np.unique([language or "" for language in languages], return_inverse=True)
        self._of_language = [np.flatnonzero(self._language == each) for each in range(self._language.max() + 1)]

    def __call__(self, step: Batch) -> WindowedBatch:
        clips = self._by_row[np.searchsorted(self._sorted_rows, step.row)]
        keys = keyed_bits(step.seed, step.epoch, step.key, _STREAM)
        windows = [self._window(clip, _draws(key)) for clip, key in zip(clips.tolist(), keys, strict=True)]
        lengths = [window.length if window else own for window, own in zip(windows, step.length, strict=True)]
        resized = replace(step, length=np.array(lengths, step.length.dtype))
        return WindowedBatch(**vars(resized), windows=np.array(windows, object))

    def _window(self, clip: int, draw: Draw) -> Window | None:
        rules, kind = self._rules, draw()
        if kind < _ALONE_SHARE:
            return None
        own = int(self._sample.length[clip])
        room = own + round(draw() * (rules.window - own)) if draw() < _SHORT_SHARE else rules.window
        pieces, length = ([], room) if kind < _ALONE_SHARE + _SILENT_SHARE else self._laid_out(clip, room, draw)
        window = Window(pieces, length, [])
        free = rules.positions - rules.prefix - len(window.labels(rules, length))
        if free < 0:
            return None
        # As in generation, a prompt is at most half of the decoder's positions, with its own marker.
        kept = min(free, rules.positions // 2) - 1
        if kept > 0 and draw() < _PROMPT_SHARE and (earlier := self._earlier(clip, draw)):
            return replace(window, prompt=[rules.prompt_id, *earlier[-kept:]])
        return window

    def _laid_out(self, first: int, room: int, draw: Draw) -> tuple[list[Piece], int]:
        lengths, rules = self._sample.length, self._rules
        pieces = [self._piece(first, min(self._pause(draw), room - int(lengths[first])))]
        end, tokens = pieces[0].at + int(lengths[first]), len(pieces[0].tokens) + 2
        for clip in self._others(first, self._neighbours.following, draw):
            piece = self._piece(clip, end + self._gap(clip, pieces[-1], draw))
            tokens += len(piece.tokens) + 2
            if tokens > rules.positions // 2:  # OpenAI's decoder writes no more for one window.
                break
            if piece.at + lengths[clip] > room:
                is_cut = room == rules.window and piece.start < room - _FRAME < (piece.end or 0) - 2 * _FRAME
                if is_cut and draw() < _CUT_SHARE:
                    return [*pieces, replace(piece, end=None)], room
                break
            pieces.append(piece)
            end = piece.at + int(lengths[clip])
        return pieces, min(end + self._pause(draw), room)

    def _earlier(self, clip: int, draw: Draw) -> list[int]:
        """Gives the tokens of a window before this clip's."""
        clips, total = [], 0
        for other in self._others(clip, self._neighbours.preceding, draw):
            total += int(self._sample.length[other] + self._neighbours.gap[other])
            if total > self._rules.window:
                break
            clips.append(other)
        pieces, end = [], 0
        for other in reversed(clips):
            pieces.append(self._piece(other, end + int(self._neighbours.gap[other])))
            end = pieces[-1].at + int(self._sample.length[other])
        return _timed(pieces, self._rules)

    def _others(self, clip: int, links: NDArray, draw: Draw) -> Iterator[int]:
        """Yields a recording's own segments, and where those end any clip of the language. None comes twice."""
        seen, candidates = {clip}, self._of_language[self._language[clip]]
        while True:
            linked = int(links[clip])
            if linked == NONE or self._language[linked] != self._language[clip]:
                linked = int(candidates[int(draw() * len(candidates))])
            if linked in seen or self._sample.length[linked] < 2 * _FRAME:
                return
            seen.add(clip := linked)
            yield clip

    def _gap(self, clip: int, before: Piece, draw: Draw) -> int:
        preceding = self._neighbours.preceding[clip]
        is_next = preceding != NONE and self._sample.row[preceding] == before.row
        return int(self._neighbours.gap[clip]) if is_next else self._pause(draw)

    def _pause(self, draw: Draw) -> int:
        return int((_LONG_PAUSE if draw() < _LONG_PAUSE_SHARE else _PAUSE) * draw() * self._rules.window)

    def _piece(self, clip: int, at: int) -> Piece:
        """A segment has the times that the corpus gives it. A file's own silence is no part of its speech."""
        row = int(self._sample.row[clip])
        [audio], [labels] = (self._sample.store.cells(name, [row]) for name in ("audio", "labels"))
        assert audio is not None and labels is not None
        start, end = 0, len(audio)
        if not self._neighbours.is_segment[clip]:
            levels = _frames(audio).std(axis=1)
            loud = np.flatnonzero(levels >= _QUIET * levels.max())
            start, end = max(0, int(loud[0]) - 1) * _FRAME, min(end, (int(loud[-1]) + 2) * _FRAME)
        return Piece(row, at, at + start, at + end, labels[:-1].tolist())


def _timed(pieces: list[Piece], rules: TimestampRules, stretch: float = 1.0) -> list[int]:
    """A sentence that is cut has its start time alone, from which decoding then goes on."""
    tokens: list[int] = []
    end = 0
    for piece in pieces:
        if not piece.tokens:
            continue
        start = max(end, int(piece.start * stretch) // rules.step)
        start = start if tokens else min(start, rules.latest_start)
        tokens.append(rules.first_id + start)
        if piece.end is not None:
            end = max(start + 1, int(piece.end * stretch) // rules.step)
            tokens += [*piece.tokens, rules.first_id + end]
    return tokens


def _draws(key: NDArray) -> Draw:
    numbers = count()
    return lambda: float(keyed_uniform(key, next(numbers))[0])


def _frames(audio: NDArray) -> NDArray:
    whole = audio[: len(audio) // _FRAME * _FRAME] if len(audio) >= _FRAME else np.resize(audio, _FRAME)
    return whole.reshape(-1, _FRAME).astype(np.float32)


def _room_tone(clip: NDArray, key: NDArray) -> NDArray:
    """Makes noise like the clip's quietest moment, since digital silence would mark each sentence's start."""
    frames = _frames(clip)
    levels = frames.std(axis=1)
    quietest = frames[levels.argmin()]
    spectrum = np.abs(np.fft.rfft((quietest - quietest.mean()) * np.hanning(_FRAME)))
    bins = np.arange(_TONE_SAMPLES // 2 + 1)
    shaped = np.interp(bins, np.linspace(0, bins[-1], len(spectrum)), spectrum)
    tone = np.fft.irfft(shaped * np.exp(2j * np.pi * keyed_uniform(key, _STREAM, bins)))
    level = min(levels.min(), _QUIET / 2 * levels.max())  # A clip may have no pause at all.
    return np.rint(tone * level / max(tone.std(), 1e-9)).astype(np.int16)
