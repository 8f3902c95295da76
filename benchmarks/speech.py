"""The speech studies of `python -m benchmarks.quality`."""

import csv
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import soundfile

from benchmarks import kerstin
from benchmarks.studies import configure, make, run
from snaketune.evaluation.comparison import compare, read_totals
from snaketune.evaluation.normalizers import basic
from snaketune.evaluation.scores import read_rows
from snaketune.utils.files import read_json
from snaketune.workflow.paths import LANGUAGE_MODEL, ExperimentPaths
from snaketune.workflow.prepared import pretrained_folder

_TEST_CLIPS = 48


def language_model(corpora: Path) -> None:
    from snaketune.evaluation.ngram.beam_search import BeamSearch
    from snaketune.tasks.speech.transcriber import load_transcriber

    source = corpora / "speech/kerstin-de"
    settings = {
        "task": "speech_ctc",
        "data": {"source": str(source), "language": "de", "validation_size": 30, "test_size": 80},
        "model": {"pretrained": "facebook/wav2vec2-base-960h"},
        "train": {"epochs": 2, "batch_size": 4, "learning_rate": 2e-4, "dropout": 0, "eval_steps": 150},
        "evaluate": {"precision": "bf16", "language_model": {"text": str(corpora / "text/deu_news_20*")}},
        "dataset_size": 300,
        "gpus": 1,
    }
    [point] = run({"german": settings})["german"]
    metrics = read_json(point.metrics)
    for name in ("wer_greedy", "wer", "cer_greedy", "cer"):
        print(f"{name}: {_with_interval(metrics, name)}")
    transcriber, search = load_transcriber(point.root / "model"), BeamSearch.load(point.root / "model" / LANGUAGE_MODEL)
    waves = [soundfile.read(source / name)[0] for name in read_rows(point.root)["id"].to_pylist()[:20]]
    started = time.process_time()
    frames = [transcriber.log_probabilities(wave).cpu().numpy() for wave in waves]
    heard = time.process_time()
    for clip in frames:
        search(clip)
    seconds, searched = sum(map(len, waves)) / kerstin.RATE, time.process_time()
    print(f"times real time: search {seconds / (searched - heard):.0f}, model {seconds / (heard - started):.1f}")


def timestamps(corpora: Path) -> None:
    from snaketune.tasks.speech.transcriber import load_transcriber

    # One validation, at the end, so that it chooses no checkpoint.
    train = {"steps": 32, "eval_steps": 32, "batch_size": 4, "learning_rate": 3e-5}
    plain, segments = _on_recordings(corpora, "openai/whisper-tiny", train)
    points = run({"plain": plain, "timestamps": {"extends": "plain", "train": {"timestamps": True}}}, "plain")
    for name, [point] in points.items():
        folder = pretrained_folder(ExperimentPaths("plain")) if name == "untouched" else point.root / "model"
        transcriber, errors, metrics = replace(load_transcriber(folder), language="de"), [], read_json(point.metrics)
        for file in sorted({file for file, *_ in segments}):
            cues = transcriber.transcribe(soundfile.read(file)[0], timed=True).segments
            errors += _start_errors(cues, [(start, text) for own, start, _, text in segments if own == file])
        print(
            f"{name}: WER {_with_interval(metrics, 'wer')}, long form {metrics['long_form_wer']:.1%} with "
            f"{metrics['long_form_deletion_rate']:.1%} deleted and {metrics['long_form_insertion_rate']:.1%} inserted; "
            f"{len(errors)} cues for {len(segments)} sentences, whose starts are off by {np.median(errors):.2f} s "
            f"in the median and {np.quantile(errors, 0.9):.2f} s at the 90th percentile"
        )


def subsample_silence(corpora: Path) -> None:
    train = {"steps": 150, "eval_steps": 150, "batch_size": 2, "learning_rate": 1e-5, "subsample_silence": False}
    exact, _ = _on_recordings(corpora, "openai/whisper-base", train)
    noise = kerstin.manifest("noise.csv", kerstin.noises(10))
    exact["data"] |= {"extra_tests": {"noise": noise}, "keep_empty_transcripts": True}
    points = run({"exact": exact, "subsampled": {"extends": "exact", "train": {"subsample_silence": True}}}, "exact")
    for name, [point] in points.items():
        metrics, invented = read_json(point.metrics), read_rows(point.test_set("noise"))["insertions"].to_pylist()
        print(
            f"{name}: WER {_with_interval(metrics, 'wer')}, long form {metrics['long_form_wer']:.1%} with "
            f"{metrics['long_form_deletion_rate']:.1%} deleted and {metrics['long_form_insertion_rate']:.1%} inserted; "
            f"words written for each noise: {invented}"
        )
    change = compare(*(read_totals(points[name][0].root, "wer") for name in ("subsampled", "exact")))
    assert change
    print("subsampled less exact: {:+.1%} ({:+.1%} to {:+.1%})".format(*change.estimate))


def suspects(corpora: Path) -> None:
    clips = kerstin.shuffled_clips(corpora)
    labelled, kinds = kerstin.spoilt(clips[-200:], clips[:-200], seed=0)
    rows = [(place, *clip) for place, clip in enumerate(labelled)]
    source = {"train": kerstin.manifest("train.csv", rows, ("id", "path", "sentence"))} | _held_out(clips)
    settings = {"task": "speech_seq2seq", "model": "openai/whisper-tiny", "evaluate": {"precision": "bf16"}}
    configure({"spoilt": settings | {"data": {"source": source, "language": "de"}}})
    make([file := ExperimentPaths("spoilt").suspects])
    with file.open(encoding="utf-8", newline="") as table:
        ranks = {int(row["id"]): rank for rank, row in enumerate(csv.DictReader(table), 1)}
    found = Counter(kind for place, kind in kinds.items() if ranks[place] <= 0.15 * len(ranks))
    print(f"{found.total()} of {len(kinds)} wrong labels are in the top 15% of {len(ranks)} clips: {dict(found)}")
    print("their ranks:", sorted(ranks[place] for place in kinds))


def _held_out(clips: list[kerstin.Clip]) -> dict[str, str]:
    """Two clips each, for a study that needs neither."""
    return {
        "validation": kerstin.manifest("validation.csv", clips[:2]),
        "test": kerstin.manifest("test.csv", clips[2:4]),
    }


def _on_recordings(corpora: Path, model: str, train: dict[str, Any]) -> tuple[dict[str, Any], list[tuple]]:
    """It trains on 300 clips, and its test set is the segments of two recordings that are joined from others."""
    clips = kerstin.shuffled_clips(corpora)
    segments = kerstin.recordings(clips[4 : 4 + _TEST_CLIPS], count=2)
    source = _held_out(clips) | {
        "train": kerstin.manifest("train.csv", clips[-300:]),
        "test": kerstin.manifest("segments.csv", segments, ("path", "start", "end", "sentence")),
    }
    settings = {"task": "speech_seq2seq", "model": model, "train": train, "evaluate": {"precision": "bf16"}, "gpus": 1}
    return settings | {"data": {"source": source, "language": "de"}}, segments


def _start_errors(cues: list[Any], sentences: list[tuple[float, str]]) -> list[float]:
    """For each cue, the distance to the start of the sentence with which its first word aligns."""
    starts = [start for start, text in sentences for _ in basic(text).split()]
    texts = [basic(cue.text) for cue in cues]
    [chunks] = jiwer.process_words(" ".join(basic(text) for _, text in sentences), " ".join(texts)).alignments
    said = [
        min(chunk.ref_start_idx + (0 if chunk.type == "insert" else offset), len(starts) - 1)
        for chunk in chunks
        for offset in range(chunk.hyp_end_idx - chunk.hyp_start_idx)
    ]
    firsts = np.cumsum([0, *(len(text.split()) for text in texts)])
    return [abs(cue.start - starts[said[first]]) for cue, text, first in zip(cues, texts, firsts, strict=False) if text]


def _with_interval(metrics: dict[str, Any], name: str) -> str:
    return f"{metrics[name]:.1%} ({metrics[f'{name}_low']:.1%} to {metrics[f'{name}_high']:.1%})"


STUDIES = (language_model, timestamps, subsample_silence, suspects)
