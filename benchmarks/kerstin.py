"""Corpora made of the `kerstin` clips: long recordings with known times, noise without speech, and wrong labels."""

import csv
from pathlib import Path

import numpy as np
import soundfile

RATE = 16_000
Clip = tuple[Path, str]
_FLOOR = 2.5e-4  # The level of the clips' own pauses.


def shuffled_clips(corpora: Path) -> list[Clip]:
    folder = corpora / "speech/kerstin-de"
    with (folder / "manifest.csv").open(encoding="utf-8", newline="") as file:
        clips = [(folder / row["path"], row["sentence"]) for row in csv.DictReader(file)]
    return [clips[index] for index in np.random.default_rng(0).permutation(len(clips))]


def manifest(name: str, rows: list[tuple], header: tuple[str, ...] = ("path", "sentence")) -> str:
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return name


def recordings(clips: list[Clip], count: int) -> list[tuple[str, float, float, str]]:
    """Each begins with 6 s of silence. A pause lasts 0.3 to 1.5 s, and every eighth 3 to 6 s."""
    random, segments = np.random.default_rng(1), []
    for number in range(count):
        name, parts = f"recording{number}.flac", []
        for place, (path, text) in enumerate(clips[number::count]):
            pause = 6 if not place else random.uniform(3, 6) if place % 8 == 0 else random.uniform(0.3, 1.5)
            parts += [random.normal(0, _FLOOR, int(pause * RATE)), soundfile.read(path)[0]]
            end = sum(map(len, parts))
            segments.append((name, (end - len(parts[-1])) / RATE, end / RATE, text))
        soundfile.write(name, np.concatenate([*parts, np.zeros(RATE)]), RATE)
    return segments


def noises(count: int) -> list[Clip]:
    """Of 2 to 30 s and -70 to -40 dB, from white to rumbling."""
    random, clips = np.random.default_rng(2), []
    for number in range(count):
        white = random.standard_normal(int(random.uniform(2, 30) * RATE))
        wave = np.convolve(white, np.ones(4 ** (number % 3)), "same")
        clips.append((Path(f"noise{number}.flac"), ""))
        soundfile.write(clips[-1][0], wave / wave.std() * 10 ** random.uniform(-3.5, -2), RATE)
    return clips


def spoilt(clips: list[Clip], others: list[Clip], seed: int) -> tuple[list[Clip], dict[int, str]]:
    """A tenth get a wrong label, of four kinds in turn. Also returns the kind by the clip's place."""
    random, clips, kinds = np.random.default_rng(seed), list(clips), {}
    for turn, place in enumerate(random.choice(len(clips), len(clips) // 10, replace=False).tolist()):
        words, other = clips[place][1].split(), others[random.integers(len(others))][1].split()
        half, at = len(words) // 2, random.integers(len(words) + 1)
        wrong = {
            "another clip's text": other,
            "the second half missing": words[: len(words) - half],
            "three words added": [*words[:at], *other[-3:], *words[at:]],
            "the first half missing": words[half:],
        }
        kinds[place] = list(wrong)[turn % len(wrong)]
        clips[place] = (clips[place][0], " ".join(wrong[kinds[place]]))
    return clips, kinds
