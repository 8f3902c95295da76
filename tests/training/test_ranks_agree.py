"""The number of ranks and the size of the micro-batches change the speed, and not the experiment."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch

from snaketune.workflow.paths import TrainingPaths
from tests.project import Project, Trained, read_records
from tests.tiny import TASKS, experiment
from tests.training.on_two_ranks import run_on_ranks

EXACT = {"steps": 20, "dropout": 0, "eval_steps": 10}
CASES = {
    **{task: experiment(task, train=EXACT | {"save_steps": 10}) for task in TASKS},
    "adamw": experiment("causal_lm", train=EXACT | {"optimizer": "adamw"}),
    "unpacked": experiment(
        "speech_seq2seq", train=EXACT | {"subsample_silence": False, "speed_perturbation": True, "spec_augment": True}
    ),
    "idle_rank": experiment("causal_lm", data={"validation_size": 1, "test_size": 1}, train=EXACT | {"batch_size": 1}),
}


@pytest.fixture(scope="module")
def runs(materials, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ranks"), materials)
    with chdir(project.root):
        prepared = {name: project.prepare(settings, name) for name, settings in CASES.items()}
        requests = []
        for name, case in prepared.items():
            weights = case.train(f"{name}_one").paths.model
            requests += [case.training_request(f"{name}_two", 2), case.scoring_request(f"{name}_scored", weights, 2)]
        for task in TASKS:
            shutil.copytree(f"{task}_one", f"{task}_moved")
            shutil.rmtree(f"{task}_moved/checkpoints/step_20")
            noisy = prepared[task].but(dropout=0.1, steps=5)
            requests += [prepared[task].training_request(f"{task}_moved", 2)]
            requests += [noisy.training_request(f"{task}_{attempt}", 2) for attempt in ("first", "second")]
        run_on_ranks(requests)
        yield prepared


def trained(folder):
    return Trained(TrainingPaths(Path(folder)))


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_have_the_losses_of_one_with_one_exchange_a_step(runs, name):
    one, two = trained(f"{name}_one"), trained(f"{name}_two")
    assert (len(one.losses), two.outcome["hardware"]["ranks"]) == (20, 2)
    assert two.losses == pytest.approx(one.losses, abs=1e-4)
    assert two.outcome["validation"]["loss"] == pytest.approx(one.outcome["validation"]["loss"], abs=1e-4)
    assert Path(f"{name}_two/exchanges").read_text() == "20"


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_score_each_row_once(runs, name):
    case, weights = runs[name], trained(f"{name}_one").paths.model
    one, two = case.score(weights), read_records(case.scoring_request(f"{name}_scored", weights))
    assert len({record["id"] for record in two}) == case.experiment.data.test_size
    assert two == [record | {"loss": pytest.approx(record["loss"], rel=1e-5)} for record in one]


@pytest.mark.parametrize("task", TASKS)
def test_the_same_ranks_give_the_same_bits_with_dropout_on(runs, task):
    first, second = trained(f"{task}_first"), trained(f"{task}_second")
    assert (first.history, first.weights) == (second.history, second.weights)
    assert first.losses[0] != trained(f"{task}_two").losses[0]


@pytest.mark.parametrize("task", TASKS)
def test_a_run_begun_on_one_rank_goes_on_with_two(runs, task):
    assert Path(f"{task}_moved/exchanges").read_text() == "10"
    assert trained(f"{task}_moved").losses == pytest.approx(trained(f"{task}_one").losses, abs=1e-4)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("performance", [{"micro_batch_size": 1}, {"activation_checkpointing": True}])
def test_performance_settings_leave_loss_and_gradient_as_they_are(runs, task, performance, tmp_path):
    plain, paced = (runs[task].but(steps=1, **more).training(tmp_path / str(len(more))) for more in ({}, performance))
    plain.run()
    paced.run()
    assert trained(tmp_path / "1").losses == pytest.approx(trained(tmp_path / "0").losses, rel=1e-5)
    assert plain.stepper.gradients.values.abs().max() > 0
    torch.testing.assert_close(paced.stepper.gradients.values, plain.stepper.gradients.values, atol=1e-5, rtol=1e-3)
