import json
import math
from pathlib import Path

from snaketune.tracking.content import is_kept
from snaketune.utils.files import write_json
from tests.tracking.made_up import PATHS, experiment, finish, log_point, point, score, train
from tests.tracking.reading import all_runs, artifact, client, curve, everything, point_runs


def test_a_point_becomes_one_complete_run(project):
    settings = experiment(train={"learning_rate": 3e-4}, tokenizer={"replacements": {"&": " and "}})
    train(settings, point("29", seed=3))
    score(settings, point("29", seed=3), 0.25, prompts=[{"prompt": "Cleared", "outputs": ["to land"]}])

    run_id = log_point(point("29", seed=3))

    run = client().get_run(run_id)
    assert (run.info.run_name, run.info.status) == ("29% of 1000, seed 3 (calls)", "FINISHED")
    assert {
        "dataset_size": "1000",
        "percent_sample": "0.29",
        "seed": "3",
        "train.learning_rate": "0.0003",
        "data.source": "clips.csv",
        "tokenizer.replacements": '{"&": " and "}',
    }.items() <= run.data.params.items()
    assert not [name for name in run.data.params if name.startswith(("evaluate", "train.save_"))]
    assert "train.mask_share" not in run.data.params and "evaluate.beams" not in run.data.tags
    assert run.data.tags["evaluate.normalizer"] == "basic"
    expected = {"wer": 0.25, "train_examples": 290, "test_loss": 1.5, "train_hours": 0.5}
    assert expected.items() <= run.data.metrics.items()
    assert curve(run_id, "train/loss") == [(step, 1 / step) for step in range(1, 11)]
    assert curve(run_id, "validation/wer") == [(5, 0.6), (10, 0.3)]
    assert curve(run_id, "train/examples_per_second") == [(4, 30)]
    assert {given.dataset.name for given in run.inputs.dataset_inputs} == {"train", "validation", "test"}
    assert "niner" in artifact(run_id, "predictions.csv")
    assert "to land" in artifact(run_id, "prompts.txt")
    assert json.loads(artifact(run_id, "run.json"))["steps"] == 10
    assert client().get_parent_run(run_id).data.params == {}


def test_logging_again_changes_nothing(project):
    finish(experiment(), point("50"))
    run_id, before = log_point(point("50")), everything()

    assert log_point(point("50")) == run_id
    assert everything() == before


def test_rescoring_updates_the_same_run(project):
    train(experiment(), point("50"))
    score(experiment(), point("50"), 0.25, extra_tests=["clean"])
    run_id = log_point(point("50"))
    assert "niner" in artifact(run_id, "extra_tests/clean/predictions.csv")

    score(experiment(evaluate={"normalizer": "whisper_english"}), point("50"), 0.125)

    assert log_point(point("50")) == run_id
    data = client().get_run(run_id).data
    assert (data.metrics["wer"], data.tags["evaluate.normalizer"]) == (0.125, "whisper_english")
    assert math.isnan(data.metrics["clean_wer"])
    assert "0.125" in artifact(run_id, "predictions.csv")
    assert len(curve(run_id, "train/loss")) == 10 and len(curve(run_id, "train_examples")) == 1


def test_a_score_that_is_gone_is_not_shown_as_current_and_a_users_own_metric_stays(project):
    train(experiment(), point("50"))
    score(experiment(), point("50"), 0.25, chrf=0.5)
    run_id = log_point(point("50"))
    client().log_metric(run_id, "listening_test", 4.5)

    score(experiment(), point("50"), 0.125)
    log_point(point("50"))

    metrics = client().get_run(run_id).data.metrics
    assert {name for name, value in metrics.items() if math.isnan(value)} == {"chrf"}
    assert metrics["listening_test"] == 4.5


def test_retraining_supersedes_a_run_until_its_settings_return(project):
    def superseded():
        assert all((r.data.tags["superseded"] == "true") == ("superseded" in r.info.run_name) for r in point_runs())
        return {run.info.run_id: run.data.tags["superseded"] for run in point_runs()}

    finish(experiment(), point("50"))
    first = log_point(point("50"))
    finish(experiment(train={"epochs": 1}), point("50"))
    second = log_point(point("50"))
    assert superseded() == {first: "true", second: "false"}

    finish(experiment(), point("50"))
    log_point(point("50"))
    assert superseded() == {first: "false", second: "true"}


def test_a_repeat_that_came_out_differently_is_another_run(project):
    finish(experiment(), point("50"))
    first = log_point(point("50"))
    finish(experiment(), point("50"), shift=1.0)
    second = log_point(point("50"))

    assert (curve(first, "train/loss")[0], curve(second, "train/loss")[0]) == ((1, 1.0), (1, 2.0))


def test_the_baseline_is_the_point_without_data(project):
    score(experiment(), None, 0.75)

    data = client().get_run(log_point(None)).data

    assert data.params["percent_sample"] == "0"
    assert (data.metrics["wer"], data.metrics["train_examples"]) == (0.75, 0)
    assert len(all_runs()) == 2


def test_a_baseline_without_a_head_logs_nothing(new_project):
    score(experiment(), None)
    write_json(PATHS.baseline.metrics, {"unavailable": "no head"})

    log_point(None, expected="nothing to log")

    assert not Path("mlflow.db").exists()


def test_a_long_curve_is_thinned_but_keeps_its_end(project):
    finish(experiment(), point("50"), steps=1013)

    steps = {step for step, _ in curve(log_point(point("50")), "train/loss")}

    assert set(range(1, 1014)) - steps == {1001, 1003, 1007, 1009, 1011}  # 1005 is a validation
    assert sum(map(is_kept, range(1, 1_024_001))) == 6000
