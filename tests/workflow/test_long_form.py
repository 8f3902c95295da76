from pathlib import Path

import jiwer
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from snaketune.evaluation.normalizers import basic
from snaketune.serving.transcribe import language_model_search
from snaketune.tasks.speech.transcriber import load_transcriber
from snaketune.utils.files import read_json
from snaketune.workflow import cache
from snaketune.workflow.paths import REPORT, ExperimentPaths
from tests.recordings import with_held_out, write_recordings, write_segments
from tests.tiny import experiment
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
POINT = PATHS.point_at("all", "100", "0")
CLIPS = "materials/speech/manifest.csv"


@pytest.fixture
def study(project, monkeypatch):
    return InProcess(monkeypatch)


@pytest.mark.parametrize("task", ["speech_seq2seq", "speech_ctc"])
def test_whole_recordings_are_scored_as_predict_transcribes_them(study, task):
    manifest, segments = write_recordings(Path("talks"), recordings=2, sentences=3)
    evaluate = {"language_model": {"text": "sample"}} if task == "speech_ctc" else {}
    data = {"source": {"train": CLIPS, "test": manifest}}
    study.make(experiment(task, data=data, train={"steps": 1}, evaluate=evaluate), "report")
    model = POINT.published.model
    transcriber = load_transcriber(model, decoder=language_model_search(model))
    names = ["0.wav", "1.wav"]
    heard = [transcriber.transcribe(soundfile.read(f"talks/{name}", dtype="int16")[0]).text for name in names]
    said = [" ".join(text for file, _, _, text in segments if file == name) for name in names]
    rows = rows_of(POINT.root / "long_form/predictions.csv")
    assert [(row["reference"], row["hypothesis"]) for row in rows] == list(zip(said, heard, strict=True))
    metrics = read_json(POINT.metrics)
    assert metrics["long_form_wer"] == pytest.approx(jiwer.wer(list(map(basic, said)), list(map(basic, heard))))
    assert metrics["long_form_cer"] == pytest.approx(jiwer.cer(list(map(basic, said)), list(map(basic, heard))))
    assert (metrics["long_form_recordings"], metrics["test_examples"]) == (2, 6)
    assert "long_form_wer" in read_json(PATHS.baseline.metrics)
    assert "WER of whole recordings" in REPORT.read_text()


def test_a_recording_that_was_trained_on_or_has_speech_without_a_transcript_is_not_scored_whole(study, messages):
    _, segments = write_recordings(Path("talks"), recordings=3, sentences=4)
    whole, shared, incomplete = segments[:4], segments[4:8], segments[8:10]
    train = [CLIPS, write_segments(Path("talks/first.csv"), shared[:1])]

    def scored(tested):
        source = {"train": train, "test": write_segments(Path("talks/second.csv"), tested)}
        study.make(experiment("speech_ctc", data={"source": source, "test_size": "all"}, percent_sample=0))
        return read_json(PATHS.baseline.metrics)

    assert scored(whole + shared[1:] + incomplete)["long_form_recordings"] == 1
    assert [row["id"][:5] for row in rows_of(PATHS.baseline.root / "long_form/predictions.csv")] == ["0.wav"]
    assert "leaves out 1 of 2 recordings" in messages.text
    assert "long_form_wer" not in scored(shared[1:] + incomplete)
    assert not (PATHS.baseline.root / "long_form").exists()


def test_whisper_learns_timestamps_by_default_from_segments_and_from_nothing_else(study):
    write_recordings(Path("talks"), recordings=1, sentences=4)

    def launched(source, **train):
        return study.make(experiment("speech_seq2seq", data={"source": source}, train={"steps": 1} | train)).launched

    for source, is_segmented in ((CLIPS, False), (with_held_out("talks/manifest.csv"), True)):
        assert launched(source)["training"] == 1
        assert read_json(POINT.published.run)["settings"]["train"]["timestamps"] is is_segmented
        assert not launched(source, timestamps=is_segmented)
        assert not study.ran


def test_where_segments_lie_names_a_training_only_with_timestamps(study):
    """The same clips with a longer pause between them."""
    _, segments = write_recordings(Path("talks"), recordings=1, sentences=4)
    source = with_held_out("talks/manifest.csv")

    def trainings(timestamps):
        train = {"steps": 1, "timestamps": timestamps}
        return study.make(experiment("speech_seq2seq", data={"source": source}, train=train)).launched["training"]

    def write(segments):
        rows = "".join(f"{at},{file},{start},{end},{text}\n" for at, (file, start, end, text) in enumerate(segments))
        Path("talks/manifest.csv").write_text("id,path,start,end,sentence\n" + rows, encoding="utf-8")

    write(segments)
    assert (trainings(False), trainings(True)) == (1, 1)
    wave, (file, start, end, text) = soundfile.read("talks/0.wav", dtype="int16")[0].tolist(), segments[-1]
    wave[round(start * 16_000) : round(start * 16_000)] = [0] * 16_000
    soundfile.write("talks/0.wav", np.array(wave, np.int16), 16_000)
    write([*segments[:-1], (file, start + 1, end + 1, text)])
    assert (trainings(False), trainings(True)) == (0, 1)


def test_a_loop_that_an_earlier_version_left_in_the_cache_is_cut_without_decoding_again(study):
    settings = experiment("speech_seq2seq", percent_sample=0)
    study.make(settings)
    [stored] = Path("results/.cache/evaluate").glob("*/test.parquet")
    rows = pq.read_table(stored).to_pylist()
    rows[0] |= {"hypothesis": "la " * 444, "hit_length_cap": False}
    cache.reopen(stored.parent)
    pq.write_table(pa.Table.from_pylist(rows), stored)
    PATHS.baseline.receipt("evaluate").unlink()
    assert not study.make(settings).launched
    [row] = [row for row in rows_of(PATHS.baseline.root / "predictions.csv") if row["id"] == rows[0]["id"]]
    assert row["hypothesis"] == ("la " * 444)[: 10 + int(30 * rows[0]["seconds"])].strip()
