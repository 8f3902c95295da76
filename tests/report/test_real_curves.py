"""The diagnosis of undertraining, on real trainings of a tiny model."""

import pytest

from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.findings import Findings
from snaketune.workflow.results import read_experiment
from tests.workflow.in_process import NAME, InProcess
from tests.workflow.test_trials import markov_source


@pytest.mark.slow
@pytest.mark.parametrize(("states", "length", "verdict"), [(4, 16, "no"), (1024, 8, "yes")])
def test_one_epoch_gives_no_answer_and_its_next_step_gives_the_right_one(project, monkeypatch, states, length, verdict):
    settings = markov_source(project.root / "chain.parquet", states, successors=2, length=length, rows=2000)
    del settings["gpus"]

    def answer(train):
        study = InProcess(monkeypatch).make(settings | {"train": settings["train"] | train})
        return Findings(Curve(read_experiment(NAME, study.experiment)))

    cut_short = answer({"epochs": 1})
    assert cut_short.verdict.answer == "unknown"
    levelled_off = answer(cut_short.next_step.settings["train"])
    assert (levelled_off.verdict.answer, levelled_off.curve.undertrained) == (verdict, None)
