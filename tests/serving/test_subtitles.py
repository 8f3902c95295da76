"""FFmpeg reads what `predict` writes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from snaketune.serving.formats import formatted
from snaketune.serving.predict import predictions
from snaketune.tasks.speech.transcriber import Segment, Transcript
from snaketune.utils.errors import UserError
from tests.tiny import WORDS, spoken


def read_by_ffmpeg(path):
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [(each.pts / 1000, (each.pts + each.duration) / 1000, bytes(each).decode()) for each in packets]


@pytest.mark.parametrize("kind", ["srt", "vtt"])
@pytest.mark.parametrize("model", ["wav2vec2", "whisper"])
def test_subtitles_hold_the_segments_of_the_json(project, model, kind):
    soundfile.write("a talk.wav", spoken(" ".join(WORDS * 3), np.random.default_rng(0)), 16_000)
    folder = Path("materials") / model
    [record] = map(json.loads, predictions(folder, ["a talk.wav"], False, "json"))
    assert list(predictions(folder, ["a talk.wav"], False, kind, Path("out"))) == [f"out/a talk.{kind}"]
    times = [cue[:2] for cue in read_by_ffmpeg(f"out/a talk.{kind}")]
    assert len(times) > 1
    assert times == [(segment["start"], segment["end"]) for segment in record["segments"]]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("srt", "<b> & ß  2 00:00:01,000 → 00:00:02,000"),
        ("vtt", "&lt;b&gt; &amp; ß  2 00:00:01,000 --&gt; 00:00:02,000"),
    ],
)
def test_a_cues_text_stays_text(tmp_path, kind, expected):
    cues = [Segment(0.5, 59.9996, "<b> & ß\n\n2\n00:00:01,000 --> 00:00:02,000"), Segment(36_061.007, 36_062, "end")]
    path = tmp_path / f"cues.{kind}"
    path.write_text(formatted(Transcript("", cues), "a.wav", kind) + "\n", encoding="utf-8")
    assert read_by_ffmpeg(path) == [(0.5, 60, expected), (36_061.007, 36_062, "end")]


def test_files_that_would_share_an_output_are_refused(project):
    folder, clips = Path("materials/wav2vec2"), ["materials/speech/0.wav", "materials/speech/1.wav"]
    with pytest.raises(UserError, match="Add --output DIR"):
        predictions(folder, clips, False, "srt")
    with pytest.raises(UserError, match=r"2 inputs would be written to out/0\.srt"):
        predictions(folder, [clips[0], f"./{clips[0]}"], False, "srt", Path("out"))


def test_subtitles_that_are_there_are_replaced_only_on_request(project):
    (corrected := Path("materials/speech/0.srt")).write_text("by hand")
    arguments = Path("materials/wav2vec2"), ["materials/speech/0.wav"], False, "srt", corrected.parent
    try:
        with pytest.raises(UserError, match=r"0\.srt exists"):
            predictions(*arguments)
        assert corrected.read_text() == "by hand"
        assert list(predictions(*arguments, overwrite=True)) == [str(corrected)] and corrected.read_text() != "by hand"
    finally:
        corrected.unlink()


def test_threads_are_told_not_to_spin_before_torch_starts_them(project):
    """OpenMP reads the variable once, when it is loaded."""
    script = (
        "import os, sys; from snaketune.cli import main\n"
        "def note(event, arguments):\n"
        "    if event == 'import' and arguments[0].partition('.')[0] == 'torch':\n"
        "        print(os.environ.get('OMP_WAIT_POLICY'), flush=True); os._exit(0)\n"
        "sys.addaudithook(note); main()"
    )
    command = [sys.executable, "-c", script, "predict", "materials/whisper", "materials/speech/0.wav"]
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    assert subprocess.run(command, env=environment, capture_output=True, text=True).stdout == "PASSIVE\n"
