from itertools import product
from pathlib import Path

import numpy as np
import pytest

from snaketune.data.readers.by_clip import read_ids
from snaketune.labelling import suspects as find_suspects
from snaketune.planning.study import checked_study
from snaketune.store.rows import Rows
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.paths import CACHE, REPORT, ExperimentPaths
from tests.recordings import with_held_out
from tests.tiny import WORDS, build_wav2vec2, experiment, spoken, write_speech
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
POINT = PATHS.point_at("all", "100", "0")


@pytest.fixture
def study(project, monkeypatch):
    return InProcess(monkeypatch)


def ids_of(fold):
    return set(Rows(fold.pool).take(np.load(fold.positions), ["id"])["id"].to_pylist())


def test_judges_that_have_to_be_tuned_find_wrong_labels_among_clips_that_they_never_trained_on(study, monkeypatch):
    random = np.random.default_rng(0)
    texts = [f"{first} {second}" for first, second in product(WORDS, repeat=2)] * 2
    clips = [(text, spoken(text, random)) for text in texts]
    wrong = {"=5": "igel kahn dach", "=40": "hell bär eule fuß", "=77": "<b>dach</b> alle igel"}
    for name, text in wrong.items():
        clips[int(name[1:])] = (text, clips[int(name[1:])][1])
    manifest = write_speech(Path("corpus"), clips, id=[f"={number}" for number in range(len(clips))])
    data = {"source": with_held_out(manifest)}
    train = {"steps": 150, "batch_size": 8, "learning_rate": 1e-2, "dropout": 0, "eval_steps": 150}
    settings = experiment("speech_seq2seq", data=data, train=train, percent_sample=0)
    launch, folds = find_suspects.launch, []
    monkeypatch.setattr(find_suspects, "launch", lambda request: (folds.append(ids_of(request.fold)), launch(request)))

    assert study.make(settings, "find_suspects").launched == {"training": 2, "scoring": 3}
    rows = rows_of(PATHS.suspects)
    assert list(rows[0]) == ["id", "score", "reason", "reference", "hypothesis"]
    assert {row["id"] for row in rows[:6]} >= {f"'{name}" for name in wrong}
    _, learnt, heard, learnt_next, heard_next = folds
    assert not learnt & heard and not learnt_next & heard_next
    assert len(heard | heard_next) == len(rows) == len(clips)
    assert not list(CACHE.rglob("*.safetensors"))

    assert not study.make(settings | {"evaluate": {"replacements": {"ß": "ss"}}}, "find_suspects").launched
    study.make(study.experiment.model_dump(mode="json"), "report")
    section = REPORT.read_text().partition("Suspect labels")[2].partition("</details>")[0]
    assert section.count("<audio") == len(read_json(PATHS.top_suspects)["top"]) >= 3
    assert "&lt;b&gt;dach" in section
    study.make(settings | {"dataset_size": 50}, "report")
    assert "Suspect labels" not in REPORT.read_text()


def test_a_checkpoint_that_hears_well_judges_untouched_and_one_without_a_head_is_tuned(study, monkeypatch):
    monkeypatch.setattr(find_suspects, "_GOOD_ENOUGH", np.inf)
    monkeypatch.setattr(find_suspects, "_TRIAL_CLIPS", 5)
    settings = experiment("speech_ctc", train={"steps": 1}, dataset_size=[9, 12])
    assert study.make(settings, "find_suspects").launched == {"scoring": 2}
    pool = Rows(PATHS.rows("size_12")).take(range(12), ["id", "text"]).to_pylist()
    assert {row["id"]: row["reference"] for row in rows_of(PATHS.suspects)} == {row["id"]: row["text"] for row in pool}
    headless = settings | {"model": build_wav2vec2(Path("headless"), head=False)}
    assert study.make(headless, "find_suspects").launched == {"scoring": 3, "training": 2}


@pytest.mark.parametrize("task", ["speech_ctc", "masked_lm"])
def test_excluded_rows_leave_training_alone_and_are_accounted_for(study, task):
    def make(**data):
        study.make(experiment(task, data=data), "audit")
        study.perform(study.graph.job("sample", NAME, "size_all/percent_100/seed_0"))
        return [row["id"] for row in rows_of(POINT.sample_ids)]

    before, tested = make(), PATHS.rows("test").read_bytes()
    held_out = Rows(PATHS.rows("test")).take([0], ["id"])["id"][0].as_py()
    for count in (2, 3):
        Path("wrong.txt").write_text("\n".join([*before[:count], held_out, "", "typo"]))
        assert make(exclude="wrong.txt") == before[count:]
        assert study.ran == {"encode": 1, "audit": 1, "sample": 1}
    assert PATHS.rows("test").read_bytes() == tested
    audit = read_json(PATHS.audit)
    assert audit["filtered"]["in data.exclude"] == 3
    [warning] = [each for each in audit["warnings"] if "data.exclude" in each["message"]]
    assert warning["message"].startswith("2 of the 5 ids")
    assert set(warning["examples"]) == {held_out, "typo"}


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("a,b.wav\r\n=c\n\n", "utf-8"),
        ('id,score,reference\n"a,b.wav",3,"two\nlines"\n\'=c,1,x\n', "utf-8-sig"),
        ("score;ID\n3;a,b.wav\n1;'=c\n2\n", "utf-16"),
    ],
)
def test_ids_are_read_from_a_list_or_from_what_a_spreadsheet_saves(tmp_path, content, encoding):
    (tmp_path / "ids").write_bytes(content.encode(encoding))
    assert read_ids(tmp_path / "ids") == {"a,b.wav", "=c"}


def test_a_list_that_is_missing_or_that_a_run_would_replace_is_refused(project):
    PATHS.data.mkdir(parents=True)
    PATHS.suspects.write_text("id\n")
    for path, message in (("wrong.txt", "wrong.txt is no file"), (str(PATHS.suspects), "a run may replace")):
        project.configure(tiny=experiment("speech_ctc", data={"exclude": path}))
        with pytest.raises(UserError, match=message):
            checked_study([Path("config.yaml")], {})


@pytest.mark.slow
@pytest.mark.promise
def test_the_rule_ranks_every_training_clip_and_the_report_then_shows_them(project):
    project.configure(tiny=experiment("speech_ctc", train={"steps": 1}, dataset_size=8, device="cpu"))
    project.snakemake("suspects")
    pool = Rows(PATHS.rows("size_8")).take(range(8), ["id"])["id"].to_pylist()
    assert sorted(row["id"] for row in rows_of(PATHS.suspects)) == sorted(pool)
    assert not POINT.model.exists()
    assert "Nothing to be done" in project.snakemake("suspects")
    project.snakemake("report")
    assert "Suspect labels" in REPORT.read_text()
