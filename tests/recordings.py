"""Tiny recordings of several sentences, and the manifest of their segments."""

import csv
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

from tests.tiny import WORDS, spoken, write_speech


def write_recordings(folder, recordings, sentences):
    """Returns the manifest, and each segment's file, start, end and text. No two have the same text."""
    folder.mkdir()
    random, segments = np.random.default_rng(0), []
    texts = iter(random.permutation([" ".join(words) for words in product(WORDS, repeat=2)]))
    for number in range(recordings):
        wave = np.zeros(0)
        for _ in range(sentences):
            text = next(texts)
            wave = np.concatenate([wave, 0.001 * random.standard_normal(random.integers(1_600, 8_000))])
            start, wave = len(wave), np.concatenate([wave, spoken(text, random)])
            segments.append((f"{number}.wav", start / 16_000, len(wave) / 16_000, f"{text.capitalize()}."))
        soundfile.write(folder / f"{number}.wav", wave, 16_000)
    return write_segments(folder / "manifest.csv", segments), segments


def with_held_out(train):
    """A source that trains on all of this manifest."""
    random = np.random.default_rng(1)
    clips = {name: [(word, spoken(word, random)) for word in WORDS[:2]] for name in ("validation", "test")}
    return {"train": train} | {name: write_speech(Path(name), clips[name]) for name in clips}


def write_segments(path, segments):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "start", "end", "sentence"), *segments[::-1]])
    return str(path)
