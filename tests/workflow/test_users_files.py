"""What users put into `results/` is kept and is never scored, and what they damage there is made again."""

import json
import os
import shutil
import stat

import pytest

from snaketune.utils.files import remove
from tests.workflow.cheap_project import POINT, CheapProject

MODEL = f"results/a/{POINT}/model"
SEARCHING = {"train": {"learning_rate": "auto"}}


@pytest.fixture
def study(tmp_path):
    return CheapProject(tmp_path / "study", a={}).snakemake()


def put(study, files):
    """As an editor saves: under another name first."""
    for name, text in files.items():
        (file := study.root / name).parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.write_text(text)


def set_aside(study):
    folders = study.root.glob("results/set.aside/*")
    files = ((file.relative_to(folder), file) for folder in folders for file in folder.rglob("*"))
    return {f"results/{name}": file.read_text() for name, file in files if file.is_file()}


def cached(study, pattern):
    return sorted(study.root.glob(f"results/.cache/{pattern}"))


@pytest.mark.parametrize("options", [[], ["--quiet", "all"]])
def test_what_was_added_to_a_model_or_edited_there_is_moved_aside(study, options):
    names = ("NOTES.txt", "onnx/model.onnx", "logs/train.log", ".git/HEAD", "config.json", "model.safetensors")
    mine = {f"{MODEL}/{name}": f"my {name}" for name in names} | {"results/a/tokenizer/NOTES.txt": "mine"}
    mine[f"{MODEL}/backup.safetensors"] = (study.root / MODEL / "model.safetensors").read_text()
    put(study, mine)
    study.edit("a", tokenizer={"max_rows": 1000})
    assert study.snakemake(*options).trained == []
    assert set_aside(study) == mine and "Moved to results/set.aside/" in study.output
    study.check()


def test_nothing_is_moved_aside_that_snaketune_wrote(tmp_path):
    study = CheapProject(tmp_path / "study", a=SEARCHING, b={}).snakemake()
    study.grow_corpus()
    study.snakemake("--until", "train")
    other = study.experiments.pop("b")
    study.rename("a", "c")
    study.snakemake()
    study.experiments["b"] = other
    study.save()
    remove(study.root / "results/c" / POINT / "work")
    study.snakemake().snaketune("clean", "--yes")
    del study.experiments["b"]
    study.save()
    study.snaketune("clean", "--yes", "--removed-experiments")
    assert set_aside(study) == {} and not (study.root / "results/b").exists()


def test_a_note_added_while_the_run_is_under_way_is_kept(tmp_path, monkeypatch):
    study = CheapProject(tmp_path / "study", a={"percent_sample": [0.5, 1]}).snakemake()
    study.edit("a", train={"epochs": 1})
    mine = {f"{MODEL}/NOTES.txt": "mine"}

    def add_once():
        if (study.root / MODEL).exists():
            put(study, mine)

    monkeypatch.setattr("tests.workflow.stand_ins.during_training", add_once)
    assert len(study.snakemake().trained) == 2 and set_aside(study) == mine


def test_a_results_folder_of_the_users_own_loses_nothing(tmp_path):
    study = CheapProject(tmp_path / "study", a={})
    put(study, mine := {"results/summary.csv": "my table", "results/report.html": "my page"})
    study.snakemake().check()
    assert set_aside(study) == mine
    put(study, edited := {"results/summary.csv": "my corrections"})
    study.snaketune("report")
    assert edited["results/summary.csv"] in [file.read_text() for file in study.root.glob("results/set.aside/*/*.csv")]


def test_cleaning_takes_only_what_snaketune_wrote(tmp_path):
    study = CheapProject(tmp_path / "study", a={"percent_sample": [0.5, 1]}, b={"train": {"epochs": 1}}).snakemake()
    small = study.root / "results/a/size_all/percent_50/seed_0/model"
    for model in (small, study.root / MODEL):
        (model / "mine.safetensors").write_text("my weights")
    put(study, mine := {"results/b/thoughts.md": "mine", f"results/b/{POINT}/model/README.md": "my card"})
    del study.experiments["b"]
    study.save()
    study.snaketune("clean", "--yes", "--champions-only", "--removed-experiments")
    assert all((model / "mine.safetensors").exists() for model in (small, study.root / MODEL))
    assert [file.name for file in small.glob("*.safetensors")] == ["mine.safetensors"]
    assert set_aside(study) == mine


def test_cleaning_takes_a_merged_models_own_adapter_and_nothing_is_then_due(tmp_path):
    study = CheapProject(tmp_path / "study", a={"percent_sample": [0.5, 1], "train": {"lora": {}}}).snakemake()
    put(study, {f"results/a/size_all/percent_{each}/seed_0/model/adapter/mine.safetensors": "" for each in (50, 100)})
    study.snaketune("clean", "--yes", "--champions-only")
    assert len(cached(study, "train/*/model/adapter/*.safetensors")) == 1
    left = sorted(file.name for file in study.root.glob("results/a/size_all/*/*/model/adapter/*"))
    assert left == ["adapter_model.safetensors", "mine.safetensors", "mine.safetensors"]
    assert study.snakemake().ran == []


def test_an_adapter_saved_into_a_model_is_not_scored_trained_on_or_used_by_name(tmp_path):
    study = CheapProject(tmp_path / "study", a={}, b={"model": {"pretrained": MODEL}}).snakemake()
    heard = study.snaketune("predict", "a", "oak")
    put(study, {f"{MODEL}/adapter_config.json": "{}"})
    assert study.snaketune("predict", "a", "oak") == heard
    study.edit("a", evaluate={"stride": 2})
    study.edit("b", train={"epochs": 1})
    remove(study.root / "results/b/download")
    study.snakemake().check()
    assert (study.root / MODEL / "adapter_config.json").exists()


def test_a_small_change_to_large_weights_is_noticed_wherever_they_are_shared(tmp_path):
    study = CheapProject(tmp_path / "study", a={}, b={})
    study.snakemake(environment={"NOISE": "x" * 100_000})
    weights = study.root / MODEL / "model.safetensors"
    mode = weights.stat().st_mode
    weights.chmod(0o644)
    with weights.open("r+b") as file:
        file.seek(54_321)
        file.write(b"y")
    assert study.snaketune("status").count("model/model.safetensors is missing or was changed") == 2
    assert "is not as it was written" in study.snaketune("predict", "a", "oak", status=1)
    study.edit("a", evaluate={"stride": 2})
    assert len(study.snakemake().trained) == 1
    study.check()
    assert "xyx" in set_aside(study)[f"{MODEL}/model.safetensors"]
    assert not mode & stat.S_IWUSR


def test_experiments_that_share_a_training_share_its_weights_and_nothing_that_gets_saved_over(tmp_path):
    study = CheapProject(tmp_path / "study", a={}, b={}, c={}).snakemake()
    weights = [
        *study.root.glob("results/*/*/*/*/model/model.safetensors"),
        *cached(study, "train/*/model/*.safetensors"),
    ]
    assert len(weights) == 4 and len({file.stat().st_ino for file in weights}) == 1
    (study.root / MODEL / "tokenizer.json").write_text("saved again")
    assert study.snakemake().trained == []
    study.check()


def test_a_point_is_scored_with_its_own_weights_after_another_experiment_has_trained_them_anew(tmp_path):
    study = CheapProject(tmp_path / "study", a={}, b={}).snakemake()
    study.snakemake("-R", "train", "--config", "experiment=b", environment={"NOISE": "of a GPU"})
    study.edit("a", evaluate={"stride": 2})
    study.snakemake("--config", "experiment=a")
    ours = [row["value"] for row in study.summary() if row["experiment"] == "a"]
    fresh = CheapProject(tmp_path / "fresh", a={"evaluate": {"stride": 2}}).snakemake()
    assert ours == [row["value"] for row in fresh.summary()]


@pytest.mark.parametrize("name", ["history.jsonl", "run.json"])
def test_an_edited_record_is_not_taken_for_the_truth_when_the_cache_is_lost(study, name):
    file = study.root / "results/a" / POINT / name
    file.write_text("" if name == "history.jsonl" else json.dumps(json.loads(file.read_text()) | {"steps": 99}))
    remove(study.root / "results/.cache")
    study.snakemake().check()


def test_the_records_of_pilots_outlast_the_cache(tmp_path):
    study = CheapProject(tmp_path / "study", a=SEARCHING).snakemake()
    study.move_to_a_copy(with_dot_files=False)
    remove(study.root / "results/a/data/corpus")
    assert "train" in study.snakemake().ran and study.trained == []


@pytest.mark.parametrize("is_sealed", [True, False])
@pytest.mark.parametrize("pattern", ["train/*/*.json", "evaluate/*/*.json", "evaluate/*/*.parquet", "*/*/work/*.json"])
def test_empty_files_in_the_cache_block_nothing_and_cost_no_training(study, pattern, is_sealed):
    for file in cached(study, pattern):
        if not file.name.startswith("."):
            file.write_text("")
    for file in [] if is_sealed else cached(study, "*/*/.seal.json"):
        file.unlink()
    (study.root / "results/.cache/model_commits.json").write_text("")
    remove(study.root / "results/a/data")
    study.snaketune("clean", "--yes")
    assert study.snakemake().trained == []
    study.check()


def test_an_edited_history_in_the_cache_is_not_published(study):
    cached(study, "train/*/history.jsonl")[0].write_text('{"step": 1, "loss": 0}\n')
    remove(study.root / "results/a/data/corpus")
    assert study.snakemake().trained == []
    study.check()


def test_an_edit_of_the_corpus_that_keeps_its_size_and_time_is_noticed(study):
    before = study.corpus.stat()
    study.corpus.write_text(study.corpus.read_text().replace("oak", "elm"))
    os.utime(study.corpus, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(study.snakemake().trained) == 1
    study.check()


def test_a_cache_on_an_absent_disk_and_endless_brackets_get_a_plain_message(study):
    shutil.rmtree(study.root / "results/.cache")
    (study.root / "results/.cache").symlink_to(study.root / "unmounted")
    assert "Mount that disk" in study.snakemake(status=2).output and "Traceback" not in study.output
    assert "Mount that disk" in study.snaketune("clean", status=1)
    (study.root / "results/.cache").unlink()
    (study.root / "config.yaml").write_text("experiments: " + "[" * 3000)
    assert "nested too deeply" in study.snakemake(status=2).output and "Traceback" not in study.output
