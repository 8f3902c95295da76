"""Ways in which results once went stale or work was repeated, one by one. `test_random_edits.py` mixes them."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from snaketune.steps import preprocess, train
from snaketune.utils.files import remove
from tests.workflow.cheap_project import POINT, CheapProject

FASTER = {"learning_rate": 0.01}
FROM_A = {"model": {"pretrained": f"results/a/{POINT}/model"}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return CheapProject(tmp_path_factory.mktemp("finished") / "study", a={}, b={"train": {"epochs": 1}}).snakemake()


@pytest.fixture
def study(finished, tmp_path):
    project = CheapProject(tmp_path / "study", **finished.experiments)
    shutil.copytree(finished.root, project.root, dirs_exist_ok=True)
    return project


def shown(study):
    return [(row["experiment"], row["percent_sample"]) for row in study.summary()]


def left_out(study):
    return json.loads((study.root / "results/report.html").read_text())


def test_two_experiments_share_their_rows_and_their_baseline(finished):
    finished.check()
    assert (len(finished.trained), finished.scored.count("baseline")) == (2, 1)
    rows = [finished.root / f"results/{name}/data/encoded/size_all/rows.arrow" for name in "ab"]
    assert rows[0].samefile(rows[1])


def test_a_copy_runs_nothing_and_without_dot_folders_still_notices_edits(study):
    study.move_to_a_copy()
    assert study.snakemake().ran == []
    remove(study.root / ".snakemake")
    assert study.snakemake().ran == []
    study.move_to_a_copy(with_dot_files=False)
    study.edit("a", train=FASTER)
    assert len(study.snakemake().trained) == 1
    study.check()
    remove(study.root / "results/.cache")
    remove(study.root / "results/b" / POINT / "work")
    assert study.snakemake().trained == []
    study.grow_corpus()
    assert len(study.snakemake().trained) == 2
    study.check()


@pytest.mark.parametrize("with_folder", [True, False])
def test_a_rename_retrains_nothing_and_a_later_edit_does(study, with_folder):
    study.rename("a", "c", with_folder)
    assert study.snakemake().trained == study.scored == []
    study.check()
    study.edit("c", train=FASTER)
    assert len(study.snakemake().trained) == 1
    study.check()


def test_touch_is_refused_and_takes_nothing_away(study):
    study.edit("a", train=FASTER)
    assert "--touch cannot" in study.snakemake("--touch", status=2).output
    assert (study.root / "results/a" / POINT / "metrics.json").exists()


def test_an_edit_of_a_shared_corpus_takes_the_other_experiment_off_the_summary(study):
    study.grow_corpus()
    study.snaketune("report")
    assert shown(study) == []
    study.snakemake("--config", "experiment=a").check(experiment="a")
    assert shown(study) == [("a", "0"), ("a", "1")]
    assert left_out(study)["b"] == dict.fromkeys(["baseline", "size all, 100%, seed 0"], "corpus.txt changed")


def test_an_experiment_follows_the_model_that_it_starts_from(tmp_path):
    study = CheapProject(tmp_path / "study", a={}, b=FROM_A)
    assert len(study.snakemake("--config", "experiment=b").trained) == 2
    study.edit("a", train=FASTER)
    assert len(study.snakemake().trained) == 2
    study.check()
    # As on a GPU, the same settings give other weights.
    study.snakemake("--config", "experiment=a", "-R", "train", environment={"NOISE": "1"})
    assert shown(study) == [("a", "0"), ("a", "1")]
    assert len(study.snakemake().trained) == 1
    assert study.ran.count("evaluate") == 2
    study.edit("a", model={"pretrained": f"results/b/{POINT}/model"})
    assert "a starts from b starts from a is a circle" in study.snakemake(status=2).output


def test_until_train_leaves_no_old_score_beside_the_new_model(study):
    study.edit("a", train=FASTER)
    study.snakemake("--until", "train").check(whole=False)
    assert not (study.root / "results/a" / POINT / "metrics.json").exists()
    assert {name for name, _ in shown(study)} == {"a", "b"}
    assert ("a", "1") not in shown(study)
    assert "trained  not yet scored" in study.snaketune("status")


def test_naming_a_file_remakes_it_after_an_edit(study):
    study.edit("a", evaluate={"stride": 2})
    assert study.snakemake(f"results/a/{POINT}/metrics.json").ran == ["evaluate"]
    assert not (study.root / "results/a/baseline/metrics.json").exists()


@pytest.mark.parametrize(
    "lost",
    [
        *(f"{POINT}/{name}" for name in ("metrics.json", "model", "model/config.json", "run.json", "scores.parquet")),
        *(POINT, "tokenizer", "curve.svg", "data/corpus", ""),
    ],
)
def test_a_deleted_file_comes_back_without_training_or_scoring(study, lost):
    remove(study.root / "results/a" / lost)
    assert study.snakemake().trained == study.scored == []
    assert (study.root / "results/a" / lost).exists()
    study.check()


def test_an_edited_model_card_stays_while_its_scores_do(tmp_path):
    study = CheapProject(tmp_path / "study", a={}).snakemake()
    (card := study.root / "results/a" / POINT / "model/README.md").write_text("Mine.")
    remove(study.root / "results/a/data/corpus")
    assert "train" in study.snakemake().ran and card.read_text() == "Mine."
    study.edit("a", train=FASTER)
    study.snakemake().check()


def test_results_can_be_read_and_tidied_while_the_corpus_and_the_checkpoint_are_away(tmp_path):
    study = CheapProject(tmp_path / "study", a={}).snakemake()
    before = study.summary()
    for name in ("corpus.txt", "checkpoint"):
        (study.root / name).rename(tmp_path / name)
    study.snaketune("report")
    study.snaketune("clean", "--yes")
    assert study.summary() == before and list(study.root.glob("results/.cache/preprocess/*/"))
    assert "nothing is at corpus.txt" in study.snakemake(status=2).output


def test_a_push_to_the_hub_retrains_nothing_until_the_download_is_forced(tmp_path, monkeypatch):
    def push(commit):
        def from_hub(name, revision, *_):
            return Path("checkpoint"), revision or commit

        monkeypatch.setattr("snaketune.data.download.pretrained._from_hub", from_hub)

    push("first")
    study = CheapProject(tmp_path / "study", a={"model": {"pretrained": "owner/model"}}).snakemake()
    push("second")
    study.rename("a", "b", with_folder=False)
    assert (study.snakemake().trained, study.scored) == ([], [])
    assert len(study.snakemake("-R", "download").trained) == 1


def test_scores_without_weights_outlast_the_cache(tmp_path):
    study = CheapProject(tmp_path / "study", a={"percent_sample": [0.5, 1]}).snakemake()
    before = [row["value"] for row in study.summary()]
    study.snaketune("clean", "--yes", "--champions-only")
    study.move_to_a_copy(with_dot_files=False)
    remove(study.root / "results/a/data/corpus")
    assert study.snakemake().trained == [] and [row["value"] for row in study.summary()] == before


def test_a_point_outside_the_config_that_lost_its_receipts_stays_only_while_it_is_right(tmp_path):
    study = CheapProject(tmp_path / "study", a={}).snakemake("--config", "percent_sample=0.5")
    outside = study.root / "results/a/size_all/percent_50/seed_0"
    remove(outside / "work")
    assert len(study.snakemake().trained) == 1 and len(study.summary()) == 3
    remove(outside / "work")
    study.grow_corpus()
    study.snakemake().check()
    assert not (outside / "metrics.json").exists()


def test_a_summary_that_lost_its_receipt_goes_with_the_scores_in_it(tmp_path):
    study = CheapProject(tmp_path / "study", a={}).snakemake()
    study.move_to_a_copy(with_dot_files=False)
    study.edit("a", train=FASTER)
    assert shown(study.snakemake("--until", "train")) == [("a", "0")]


def test_the_summary_comes_back_after_a_report_of_other_settings(study):
    before = study.summary()
    study.edit("a", train=FASTER)
    study.snaketune("report")
    assert left_out(study)["a"] == {"size all, 100%, seed 0": "train.learning_rate changed from 5e-05 to 0.01"}
    study.edit("a", train={"learning_rate": 5e-5})
    assert set(study.snakemake().ran) == {"summary", "report", "log_experiment"}
    assert study.summary() == before
    remove(study.root / "results/a/data")
    study.snaketune("report", "--configfile", "results/config.lock.yaml")
    assert study.summary() == before


def test_the_lock_file_names_the_commits_that_were_fetched_and_so_changes_nothing(tmp_path, monkeypatch):
    study = CheapProject(
        tmp_path / "study", a={"data": {"source": "hf://datasets/a/b"}, "model": {"pretrained": "c/d"}}
    )

    def store_data_set(source, folder, *_):
        shutil.copy(study.corpus, folder)
        return {"path": ".", "revision": "da7a"}

    monkeypatch.setitem(sys.modules, "snaketune.data.download.hub", SimpleNamespace(store_data_set=store_data_set))
    monkeypatch.setattr("snaketune.data.download.pretrained._from_hub", lambda *_: (Path("checkpoint"), "c0ffee"))
    before = study.snakemake().summary()
    locked = shutil.copy(study.root / "results/config.lock.yaml", study.root / "locked.yaml")
    assert all(f"revision: {commit}" in locked.read_text() for commit in ("da7a", "c0ffee"))
    assert set(study.snakemake("--configfile", str(locked)).ran) <= {
        "summary",
        "report",
        "lock_config",
        "log_experiment",
    }
    assert study.summary() == before
    remove(study.root / "results/a/data")
    remove(study.root / "results/.cache/preprocess")
    assert study.snakemake("--configfile", str(locked)).trained == []


def test_trials_by_config_cost_the_configs_own_training_nothing(study):
    for rate in (0.1, 0.2):
        study.snakemake("--config", f"experiments={{a: {{train: {{learning_rate: {rate}}}}}}}")
    study.snaketune("clean", "--yes")
    assert study.snakemake().trained == study.scored == []
    study.check()


def test_a_point_outside_the_config_stays_is_marked_and_is_locked(study):
    study.snakemake("--config", "percent_sample=0.5", "dataset_size=10", "experiment=a")
    study.corpus.write_text(study.corpus.read_text() * 2)  # Duplicates, which go.
    assert study.snakemake().trained == study.scored == []
    study.check()
    assert [row["in_config"] for row in study.summary() if row["experiment"] == "a"] == ["true", "false", "true"]
    locked = yaml.safe_load((study.root / "results/config.lock.yaml").read_text())["experiments"]["a"]
    assert (locked["dataset_size"], locked["percent_sample"]) == (["all", "10"], ["1", "0.5"])
    study.edit("a", train=FASTER)
    assert len(study.snakemake().trained) == 1
    assert ("a", "0.5") not in shown(study)
    study.edit("a", train={"learning_rate": 5e-5})
    assert study.snakemake().trained == []
    assert ("a", "0.5") in shown(study)


def test_what_a_killed_job_left_half_written_goes_when_it_runs_again(study):
    draft = study.root / "results/a/data/.corpus.99.draft"
    (study.root / "results/a/data/corpus").rename(draft)
    study.snakemake("--until", "preprocess")
    assert not draft.exists()


def test_a_filter_does_not_read_the_corpus_again(study):
    study.edit("a", data={"max_words": 4})
    assert not {"preprocess", "train_tokenizer"} & set(study.snakemake().ran)
    study.check()


def test_a_raised_version_retrains_only_the_cases_that_it_names(study, monkeypatch):
    monkeypatch.setattr(preprocess, "STEP", dataclasses.replace(preprocess.STEP, version=99))
    assert "preprocess" in study.snakemake().ran
    assert study.trained == study.scored == []
    earlier = train.STEP.version
    version = lambda job: 99 if job.name == "b" else earlier(job) if callable(earlier) else earlier  # noqa: E731
    monkeypatch.setattr(train, "STEP", dataclasses.replace(train.STEP, version=version))
    assert (study.snakemake().ran.count("train"), len(study.trained)) == (1, 1)


def test_an_experiment_that_was_never_downloaded_is_locked_too(tmp_path):
    study = CheapProject(tmp_path / "study", a={}, b={"model": {"architecture": "gpt2"}})
    study.snakemake("--config", "experiment=a")
    assert list(yaml.safe_load((study.root / "results/config.lock.yaml").read_text())["experiments"]) == ["a", "b"]


def test_forcing_repeats_a_training_once_in_a_run(tmp_path):
    study = CheapProject(tmp_path / "study", a={}, twin={}).snakemake()
    assert len(study.snakemake("-R", "train").trained) == 1
    assert len(study.snakemake("-R", "train").trained) == 1


def test_a_run_that_stops_before_its_first_job_shows_no_outdated_score(study):
    study.edit("a", evaluate={"stride": 2})
    assert study.snakemake("--until", "train").ran == []
    assert {name for name, _ in shown(study)} == {"b"}


def test_a_target_that_is_current_shows_no_outdated_score_either(study):
    study.edit("a", train={"learning_rate": 0.02})
    before = study.summary()
    assert "Nothing to be done" in study.snakemake("-n", "audit").output and study.summary() == before
    assert study.snakemake("audit").ran == []
    assert len(study.summary()) < len(before)
    study.check(whole=False, only_summary=True)


def test_a_damaged_audit_that_the_run_did_not_need_is_named(study):
    (study.root / "results/a/data/audit.json").write_text("{")
    study.edit("b", train={"learning_rate": 0.02})
    assert "audit.json" in study.snakemake("train").output
