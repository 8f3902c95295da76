"""Lists in `train`: what runs, what is kept, and what the results say."""

import csv
import json
import math
import signal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.config.load import load_study
from snaketune.utils.errors import UserError
from tests.project import Project
from tests.tiny import experiment
from tests.workflow.cheap_project import POINT, CheapProject
from tests.workflow.observing import all_gone, descendants, query, wait_for
from tests.workflow.stand_ins import DIVERGING_RATE


def trials(project, name="a"):
    with (project.root / "results" / name / "trials.csv").open() as file:
        return list(csv.DictReader(file))


def chosen(project, name="a"):
    return [float(row["train.learning_rate"]) for row in trials(project, name) if row["chosen"] == "true"]


def weights_in_cache(project):
    return len(list(project.root.glob("results/.cache/train/*/model/model.safetensors")))


@pytest.fixture
def study(tmp_path):
    """The one that diverges comes first: NaN compares false, so it could stay the best."""
    return CheapProject(tmp_path / "study", a={"train": {"learning_rate": [DIVERGING_RATE, 0.1, 0.2, 0.3]}}).snakemake()


def test_validation_chooses_and_only_the_chosen_one_is_scored_and_keeps_weights(study):
    rows = trials(study)
    assert list(rows[0])[:6] == [
        "dataset_size",
        "percent_sample",
        "seed",
        "train.learning_rate",
        "validation",
        "chosen",
    ]
    assert (rows[0]["validation"], rows[0]["chosen"]) == ("", "false")
    [best] = chosen(study)
    assert best == float(min(rows[1:], key=lambda row: float(row["validation"]))["train.learning_rate"])
    assert (len(study.trained), len(study.scored), weights_in_cache(study)) == (3, 2, 1)
    run = json.loads((study.root / "results/a" / POINT / "run.json").read_text())
    assert run["settings"]["train"]["learning_rate"] == best
    assert load_study([study.root / "results/config.lock.yaml"], {}) == load_study([study.root / "config.yaml"], {})

    [score] = [row["value"] for row in study.summary() if row["percent_sample"] == "1"]
    study.edit("a", train={"learning_rate": best})
    assert study.snakemake().trained == []
    assert [row["value"] for row in study.summary() if row["percent_sample"] == "1"] == [score]
    assert [row["chosen"] for row in trials(study)] == ["true"]


def test_adding_a_value_runs_only_the_new_trial_even_after_the_cache_is_lost(study):
    study.move_to_a_copy(with_dot_files=False)
    study.edit("a", train={"learning_rate": [0.4, 0.3, 0.2, 0.1, DIVERGING_RATE]})
    assert len(study.snakemake().trained) == 1
    assert "diverged" not in study.output
    assert len(trials(study)) == 5
    study.check()


def test_without_the_winner_the_runner_up_is_trained_again_and_undoing_that_costs_nothing(study):
    [best] = chosen(study)
    study.edit("a", train={"learning_rate": [rate for rate in (0.1, 0.2, 0.3) if rate != best]})
    assert len(study.snakemake().trained) == 1
    study.check()
    study.edit("a", train={"learning_rate": [0.1, 0.2, 0.3]})
    assert (study.snakemake().trained, chosen(study)) == ([], [best])


def test_only_when_all_diverge_is_it_an_error(tmp_path):
    train = {"learning_rate": DIVERGING_RATE, "batch_size": [2, 4]}
    assert "Every trial diverged" in CheapProject(tmp_path / "study", a={"train": train}).snakemake(status=1).output


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"learning_rate": [1e-3, -1]}, "train.learning_rate: must be auto, or a number above 0"),
        ({"learning_rate": []}, "train.learning_rate is an empty list"),
        ({"freeze": ["nothing", "encoder"]}, "train.freeze is for speech"),
        ({"micro_batch_size": [1, 2]}, "train.micro_batch_size"),
        ({"batch_size": list(range(1, 12)), "steps": list(range(1, 11))}, "110 trials"),
    ],
)
def test_each_value_is_checked_before_any_job(tmp_path, train, message):
    project = Project(tmp_path)
    project.configure(a=experiment("causal_lm", train=train))
    with pytest.raises(UserError, match=message):
        load_study([tmp_path / "config.yaml"], {})


def markov_source(file, states, successors, length, rows):
    """Each id has so many equally likely successors, which is therefore the true perplexity."""
    random = np.random.default_rng(0)
    table = np.array([random.choice(states, successors, replace=False) for _ in range(states)])
    ids = [random.integers(states, size=rows)]
    for _ in range(length - 1):
        ids.append(table[ids[-1], random.integers(successors, size=rows)])
    pq.write_table(pa.table({"input_ids": np.stack(ids, axis=1).tolist()}), file)
    return {
        "task": "causal_lm",
        "data": {"source": file.name, "validation_size": 200, "test_size": 1000},
        "model": {"architecture": "gpt2", "config": {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": states}},
        "train": {"epochs": "auto", "batch_size": 32, "learning_rate": 1e-2, "dropout": 0},
        "percent_sample": [0.0625, 0.125, 0.25, 0.5, 1],
        "gpus": 1,
    }


def forecast(project):
    return json.loads((project.root / "results/a/forecast.json").read_text())


@pytest.mark.slow
def test_a_source_that_is_learnt_gets_the_right_rate_its_true_perplexity_and_a_no(project):
    settings = markov_source(project.root / "chain.parquet", states=16, successors=4, length=32, rows=2800)
    settings["train"]["learning_rate"] = [1e4, 1e-2, 1e-8]
    project.configure(a=settings)
    output = project.snakemake(gpus=2)
    perplexity = json.loads((project.root / "results/a" / POINT / "metrics.json").read_text())["perplexity"]
    print(output[-2500:], perplexity)
    assert chosen(project) == [1e-2] * 5
    assert math.isclose(perplexity, 4, rel_tol=0.02)
    assert forecast(project)["verdict"] == "no"
    tags = query(project, "SELECT value, COUNT(*) FROM tags WHERE key = 'chosen' GROUP BY value")
    assert (tags, query(project, "SELECT * FROM tags WHERE key = 'superseded' AND value = 'true'")) == (
        [("false", 10), ("true", 5)],
        [],
    )


@pytest.mark.slow
def test_a_source_that_is_far_from_learnt_gets_a_yes(project):
    project.configure(a=markov_source(project.root / "chain.parquet", states=1024, successors=2, length=8, rows=1600))
    print(project.snakemake(gpus=2)[-2500:])
    assert forecast(project)["verdict"] == "yes"


@pytest.mark.slow
def test_a_study_killed_among_its_trials_ends_as_an_unbroken_one(project, materials, tmp_path):
    train = {"steps": 300, "save_steps": 20, "dropout": 0.1, "learning_rate": [1e-4, 1e-2, 1e-3]}
    unbroken = Project(tmp_path / "unbroken", materials)
    for each in (project, unbroken):
        each.configure(a=experiment("causal_lm", train=train, device="cpu"))
    run, point = project.start(), project.root / "results/a" / POINT
    cached = project.root / "results/.cache/train"
    # The second trial has begun, and has a checkpoint.
    wait_for(lambda: len(list(cached.glob("*/history.jsonl"))) == 2 and list(cached.glob("*/checkpoints/step_*")))
    processes = descendants(run, "")
    run.send_signal(signal.SIGKILL)
    run.communicate()
    wait_for(lambda: all_gone(processes))
    output = project.snakemake()
    unbroken.snakemake()
    assert (output.count(", with learning_rate "), "resuming from step" in output) == (2, True)
    for file in ("model/model.safetensors", "history.jsonl", "metrics.json"):
        assert (point / file).read_bytes() == (unbroken.root / "results/a" / POINT / file).read_bytes()
    assert [row | {"train_seconds": 0} for row in trials(project)] == [
        row | {"train_seconds": 0} for row in trials(unbroken)
    ]
    runs = "SELECT name, status FROM runs WHERE lifecycle_stage = 'active' ORDER BY name"
    assert query(project, runs) == query(unbroken, runs)
