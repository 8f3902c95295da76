"""What someone sees who opens MLflow."""

import os
import re
from unittest.mock import Mock

import pytest

from snaketune.tracking.connection import connected
from snaketune.tracking.mirror import Mirror
from snaketune.tracking.runs import ExperimentRuns
from snaketune.utils.files import write_json
from tests.tracking.made_up import (
    NAME,
    PATHS,
    experiment,
    finish,
    history_lines,
    log_all,
    log_point,
    point,
    score,
    start_training,
    write_lines,
)
from tests.tracking.reading import champion, client, mlflow, point_runs

NOTE = "mlflow.note.content"


def notes():
    return {run.data.params["percent_sample"]: run.data.tags[NOTE] for run in point_runs()}


def test_runs_sort_and_filter_by_size_as_numbers(project):
    for percent in ("9", "100", "12.5"):
        finish(experiment(), point(percent))
    log_all(experiment())

    found = client().search_runs(
        [point_runs()[0].info.experiment_id],
        "metrics.percent_sample > 0.1 AND metrics.dataset_size = 1000",
        order_by=["metrics.train_examples DESC"],
    )

    assert [run.info.run_name for run in found] == ["100% of 1000, seed 0 (calls)", "12.5% of 1000, seed 0 (calls)"]


def test_the_param_of_the_size_sorts_as_the_metric_does(project):
    score(experiment(), None, 0.75)
    for percent in ("9", "100", "12.5"):
        finish(experiment(), point(percent))
    log_all(experiment())

    found = client().search_runs([point_runs()[0].info.experiment_id], order_by=["params.train_examples"])

    assert [int(run.data.params["train_examples"]) for run in found[:4]] == [0, 90, 125, 1000]


def test_the_verdict_keeps_its_caveats_and_next_step(project):
    finish(experiment(), point("10"))
    said = {"summary": "Yes.", "remarks": ["Bear in mind that *one* speaks."], "next_step": "Add:\nseed: [0, 1]"}
    write_json(PATHS.forecast, said)

    parent = client().get_run(log_all(experiment()))

    for note in (parent.data.tags[NOTE], client().get_experiment_by_name(NAME).tags[NOTE]):
        assert note.startswith("Yes.\n\nBear in mind that \\*one\\* speaks.\n\nNext step: Add:\n\n    seed: [0, 1]\n\n")


def test_a_description_too_long_for_mlflow_does_not_pass_for_the_users(project):
    finish(experiment(), point("10"))
    for summary in ("Yes. " * 2000, "No."):
        write_json(PATHS.forecast, {"summary": summary})
        assert client().get_run(log_all(experiment())).data.tags[NOTE].startswith(summary[:100])


def test_a_run_starts_with_its_training_and_not_when_it_is_noticed(project):
    mirror = Mirror([NAME])
    paths = start_training(experiment(), point("50"))
    write_lines(paths.history, history_lines([1]))
    os.utime(paths.run, (1e9, 1e9))
    mirror.update()
    assert [run.info.start_time for run in point_runs()] == [1e12]


def test_the_champion_is_marked_and_its_description_loads_it(project, monkeypatch):
    score(experiment(), None, 0.75)
    finish(experiment(), point("10"), 0.5, validation=0.25)
    write_json(PATHS.forecast, {"summary": "Yes: <b>more</b> [data](x)."})
    log_all(experiment())
    assert "100 examples (30 min): test WER 50.0% (95% interval 45.0% to 55.0%)" in notes()["0.1"]
    assert "load_model" in notes()["0.1"]

    finish(experiment(), point("100"), 0.125, validation=0.125)
    parent = client().get_run(log_all(experiment()))

    assert [run.info.run_id for run in point_runs() if run.data.tags.get("champion") == "true"] == [champion().run_id]
    assert [share for share, note in notes().items() if "load_model" in note] == ["1"]
    assert parent.info.run_name == "WER 12.5% with 1,000 examples: learning curve (calls)"
    assert "| none |  | 75.0% |" in parent.data.tags[NOTE]
    about_experiment = client().get_experiment_by_name(NAME).tags[NOTE]
    assert about_experiment.startswith(r"Yes: \<b\>more\</b\> \[data\](x).")
    loaded = []
    monkeypatch.setattr(mlflow.pyfunc, "load_model", loaded.append)
    for text in (about_experiment, notes()["1"], client().get_registered_model(NAME).description):
        assert "WER 12.5%" in text
        exec(re.search(r"```python(.*)```", text, re.DOTALL)[1])
    assert loaded == ["models:/calls@champion"] * 3


def test_descriptions_that_a_user_wrote_stay(project):
    finish(experiment(), point("10"), 0.5)
    client().set_tag(log_all(experiment()), NOTE, "Mine.")
    run = point_runs()[0].info
    appended = client().get_registered_model(NAME).description + " Mine."
    client().set_tag(run.run_id, NOTE, "Mine.")
    client().set_experiment_tag(run.experiment_id, NOTE, "Mine.")
    client().update_registered_model(NAME, appended)

    score(experiment(), point("10"), 0.25)
    parent = client().get_run(log_all(experiment()))

    assert parent.data.tags[NOTE] == "Mine."
    assert notes() == {"0.1": "Mine."} and client().get_experiment_by_name(NAME).tags[NOTE] == "Mine."
    assert client().get_registered_model(NAME).description == appended


def test_each_experiment_has_a_hue_and_more_data_is_darker(project):
    for percent in ("10", "50", "100"):
        finish(experiment(), point(percent))
    log_all(experiment())
    with connected() as connection:
        other = ExperimentRuns(connection, "other").create(point("50"), "f", 0)

    runs = sorted(point_runs(), key=lambda run: run.data.metrics["train_examples"])
    colors = [bytes.fromhex(run.data.tags["mlflow.runColor"][1:]) for run in (*runs, other)]
    assert sum(colors[0]) > sum(colors[1]) > sum(colors[2])
    assert max(abs(ours - theirs) for ours, theirs in zip(colors[1], colors[3], strict=True)) > 100
    assert other.info.run_name != runs[1].info.run_name


@pytest.mark.parametrize(("texts", "is_same"), [(["a", "b"], True), (["a", "c"], False)])
def test_a_test_set_has_one_digest_whatever_the_tokenizer(project, texts, is_same):
    import pyarrow as pa

    from snaketune.store.rows import row_writer

    def logged(percent, texts, labels):
        rows = pa.table({"key": [1, 2], "text": texts, "labels": labels})
        with row_writer(PATHS.rows("test"), rows.schema) as writer:
            writer.write_table(rows)
        finish(experiment(), point(percent))
        inputs = client().get_run(log_point(point(percent))).inputs.dataset_inputs
        return next(given.dataset.digest for given in inputs if given.dataset.name == "test")

    assert (logged("10", ["a", "b"], [5, 6]) == logged("20", texts, [7, 8])) == is_same


def test_a_server_may_name_experiments_by_uuid(monkeypatch):
    client = Mock()
    client.get_experiment_by_name.return_value = Mock(experiment_id="9f1c2d3e-aaaa", lifecycle_stage="active")
    monkeypatch.setattr("snaketune.tracking.runs.own_name", lambda _, name: name)
    runs = ExperimentRuns(client, "a")
    monkeypatch.setattr(runs, "set_tags", lambda _, tags: client.tags(**tags))
    runs.shade(Mock(), 0.5)
    assert len(bytes.fromhex(client.tags.call_args.kwargs["mlflow.runColor"][1:])) == 3
