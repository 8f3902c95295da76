"""Which clips the export is checked on. tests/workflow/test_recipes.py runs the real faster-whisper."""

import pyarrow as pa
import pytest

from snaketune.config.experiment import Experiment
from snaketune.evaluation.scores import PREDICTION_COLUMNS, Scores
from snaketune.serving import faster_whisper as export
from snaketune.store.rows import row_writer
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.params import EvaluateParams
from tests.tiny import experiment

CLIPS = range(1000)


def original(clip):
    return "right" if clip < 500 else "wrong"


@pytest.fixture
def exported_as(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one = Experiment.model_validate(experiment("speech_seq2seq"))
    params = EvaluateParams.of("a", one, one.points[0])
    point = params.paths.point(params.point)
    clips = pa.table(
        {"id": list(map(str, CLIPS)), "key": pa.array(CLIPS, pa.uint64()), "length": [16_000] * len(CLIPS)}
    )
    with row_writer(params.paths.rows("test"), clips.schema) as writer:
        writer.write_table(clips)
    rows = [(str(clip), "right", original(clip), "", "") for clip in reversed(CLIPS)]
    Scores({}, pa.table(list(zip(*rows, strict=True)), names=PREDICTION_COLUMNS)).write(point.root)
    monkeypatch.setattr(export, "convert", lambda _, folder: folder.mkdir())

    def exported_as(hypothesis):
        decoded = []

        def transcribe(folder, model, tokenizer, clips, chosen, beams, padded):
            decoded.extend(chosen if padded else [])
            return list(map(hypothesis, chosen))

        monkeypatch.setattr(export, "transcribe", transcribe)
        export.export(params)
        return read_json(point.export / "check.json"), decoded

    return exported_as


def test_both_models_are_scored_on_the_same_200_clips_from_all_over_the_test_set(exported_as):
    check, decoded = exported_as(original)
    assert check["clips"] == len(decoded) == len(set(decoded)) == 200
    assert check["original"] == check["exported"] == sum(clip >= 500 for clip in decoded) / 200 != 0.5
    assert 0.4 < check["original"] < 0.6


def test_a_loop_is_cut_as_in_the_originals_transcripts(exported_as):
    """One second has room for 40 characters, which are seven of these words."""
    check, decoded = exported_as(lambda clip: "right" if clip < 500 or clip % 10 else "wrong " * 400)
    assert check["exported"] == 7 * sum(clip >= 500 and not clip % 10 for clip in decoded) / 200 > 0


def test_a_worse_export_is_refused(exported_as):
    with pytest.raises(UserError, match="more than a point worse"):
        exported_as(lambda clip: original(clip + 100))
