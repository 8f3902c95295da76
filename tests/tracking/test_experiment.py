import json
from pathlib import Path

import pytest

from snaketune.utils.console import log
from snaketune.utils.files import write_json
from tests.tracking.made_up import NAME, PATHS, experiment, finish, log_all, log_point, point, score
from tests.tracking.reading import all_runs, artifact, champion, client, curve, everything, point_runs


def test_the_parent_carries_the_curve_and_missing_points_are_caught_up(project):
    settings = experiment()
    score(settings, None, 0.75)
    finish(settings, point("10"), 0.5)
    finish(settings, point("10", seed=1), 0.25)
    finish(settings, point("100"), 0.125)
    PATHS.curve.write_text("<svg/>")
    log_point(point("10"))

    parent = log_all(settings)

    assert [run.data.tags["mlflow.parentRunId"] for run in point_runs()] == [parent] * 4
    assert curve(parent, "curve_wer") == [(0, 0.75), (100, 0.375), (1000, 0.125)]
    assert (artifact(parent, "report.html"), artifact(parent, "curve.svg")) == ("<p>0.125</p>", "<svg/>")
    assert {run.info.status for run in all_runs()} == {"FINISHED"}
    before = everything()
    assert log_all(settings) == parent
    assert everything() == before
    assert len(client().search_model_versions(f"name = '{NAME}'")) == 1


@pytest.mark.parametrize("beats_baseline", [True, False, None])
def test_the_champions_line_says_when_no_point_beats_the_untouched_model(project, monkeypatch, beats_baseline):
    lines, settings = [], experiment()
    monkeypatch.setattr(log, "info", lambda text, *values: lines.append(text % values))
    finish(settings, point("10"))
    write_json(PATHS.forecast, {"beats_baseline": beats_baseline})
    log_all(settings)
    [line] = [line for line in lines if "@champion" in line]
    assert line.endswith("no point is measurably better than the untouched model") == (beats_baseline is False)


def test_validation_chooses_the_champion_and_an_earlier_one_survives(project):
    first, second = experiment(), experiment(train={"epochs": 1})
    finish(first, point("10"), value=0.5, validation=0.25)
    finish(first, point("100"), value=0.125, validation=0.375)
    log_all(first)
    earlier = champion()
    assert client().get_run(earlier.run_id).data.params["percent_sample"] == "0.1"

    finish(second, point("10"), value=0.625, validation=0.75)
    parent = log_all(second)

    assert int(champion().version) == 2
    kept = json.loads(Path(earlier.source, "artifacts/transformers/config.json").read_text())
    assert kept["fingerprint"] == client().get_run(earlier.run_id).data.tags["snaketune.fingerprint"]
    assert curve(parent, "curve_wer") == [(100, 0.625)]
    assert len(all_runs()) == 4
    assert {run.data.tags["mlflow.parentRunId"] for run in point_runs()} == {parent}
    assert [run.info.run_id for run in point_runs() if run.data.tags["superseded"] == "false"] == [champion().run_id]

    finish(first, point("10"), value=0.5, validation=0.25)
    log_all(first)

    assert champion().version == earlier.version
    assert sum(run.data.tags["superseded"] == "false" for run in point_runs()) == 2


def test_an_experiment_of_the_baseline_alone_has_no_champion(project):
    settings = experiment(percent_sample=0)
    score(settings, None, 0.75)

    assert curve(log_all(settings), "curve_wer") == [(0, 0.75)]
    assert not client().search_registered_models()
    [baseline] = point_runs()
    assert baseline.data.params["model.pretrained"] == "a/b" and "train.epochs" not in baseline.data.params


def test_an_experiment_that_was_deleted_in_mlflow_comes_back(project):
    finish(experiment(), point("10"))
    run_id = log_point(point("10"))
    client().delete_experiment(client().get_run(run_id).info.experiment_id)

    assert log_point(point("10")) == run_id


def test_perplexities_are_averaged_over_seeds_as_losses(project):
    settings = experiment("causal_lm")
    finish(settings, point("10"), 2.0)
    finish(settings, point("10", seed=1), 8.0)

    assert curve(log_all(settings), "curve_perplexity") == [(100, pytest.approx(4))]
