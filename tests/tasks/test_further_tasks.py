"""What the tests of the loop ask of the first four tasks, for the other tasks and families."""

import multiprocessing
import os
import re
import signal
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from safetensors.torch import load
from torch.utils._python_dispatch import TorchDispatchMode

from snaketune.training.trainer import Trainer
from snaketune.training.worker import work
from snaketune.workflow.paths import TrainingPaths
from tests.project import Project, Trained, read_records
from tests.speech_models import BUILDERS, speech_experiment
from tests.stand_in_gpu import StandInGpu
from tests.tiny import FURTHER_TASKS, experiment
from tests.training.on_two_ranks import run_on_ranks

KEY_BIAS = re.compile(r"(key|k_proj)\.bias")
EXACT = {"steps": 8, "dropout": 0, "eval_steps": 4, "save_steps": 4, "learning_rate": 2e-3}
CASES = [*FURTHER_TASKS, *BUILDERS]


def trained(folder):
    return Trained(TrainingPaths(Path(folder)))


def assert_same_weights(one, other):
    # Adam takes full steps on a gradient that is all rounding, as that of whatever is the same for all keys is.
    one, other = ({k: v for k, v in load(each.weights).items() if not KEY_BIAS.search(k)} for each in (one, other))
    for name in one:
        # Some columns of this matrix meet position codes that hardly vary, and so act as such a bias.
        tolerance = 1e-3 if "relative_k_proj" in name else 1e-4
        torch.testing.assert_close(one[name], other[name], atol=tolerance, rtol=0, msg=name)
    assert one.keys() == other.keys()


@pytest.fixture(scope="module")
def runs(materials, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("further"), materials)
    with chdir(project.root):
        settings = {name: (speech_experiment if name in BUILDERS else experiment)(name, train=EXACT) for name in CASES}
        prepared, requests = {name: project.prepare(settings[name], name) for name in CASES}, []
        for name, case in prepared.items():
            weights = case.train(f"{name}_one").paths.model
            requests += [case.training_request(f"{name}_two", 2), case.scoring_request(f"{name}_scored", weights, 2)]
            requests += [case.but(shard=True).training_request(f"{name}_sharded", 2)]
        run_on_ranks(requests)
        yield prepared


@pytest.mark.parametrize("name", CASES)
def test_ranks_shards_and_micro_batches_leave_the_weights_as_they_are(runs, name):
    one = trained(f"{name}_one")
    runs[name].but(micro_batch_size=1, activation_checkpointing=True).train(f"{name}_single")
    for other in map(trained, (f"{name}_two", f"{name}_sharded", f"{name}_single")):
        assert other.losses == pytest.approx(one.losses, abs=1e-4)
        assert_same_weights(other, one)
    assert trained(f"{name}_sharded").outcome["sharded"]
    two = read_records(runs[name].scoring_request(f"{name}_scored", one.paths.model))
    alone = runs[name].score(one.paths.model)
    assert len(two) == 7 and two == [record | {"loss": pytest.approx(record["loss"], rel=1e-4)} for record in alone]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_a_failed_run_resumes_to_the_same_bits(runs, name, lora, messages, tmp_path):
    case = runs[name].but(dropout=0.1, lora=lora)
    killed = case.training(tmp_path / "killed")
    step = killed.train_step
    killed.train_step = lambda: step() if killed.progress.step < 6 else 1 / 0
    with pytest.raises(ZeroDivisionError):
        killed.run()
    resumed, whole = case.train(tmp_path / "killed"), case.train(tmp_path / "whole")
    assert "resuming from step 4" in messages.text
    assert (resumed.losses, resumed.weights) == (whole.losses, whole.weights)


def work_until(request, last_step):
    """Runs in a process of its own, and notes each step that it takes."""
    train_step = Trainer.train_step

    def noted(trainer):
        train_step(trainer)
        with request.folder.with_suffix(".steps").open("a") as file:
            print(trainer.progress.step, file=file)
        if trainer.progress.step == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    Trainer.train_step = noted
    work(request)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_killed_process_resumes_to_the_same_bits(project, name):
    context = multiprocessing.get_context("forkserver")  # So that torch is imported once for all processes.
    context.set_forkserver_preload(["snaketune.training.trainer", "snaketune.tasks.speech.seq2seq.model"])
    build = speech_experiment if name in BUILDERS else experiment
    case = project.prepare(build(name, train=EXACT | {"dropout": 0.1}))
    for folder, last_step, status in (("killed", 6, -signal.SIGKILL), ("killed", None, 0), ("whole", None, 0)):
        process = context.Process(target=work_until, args=(case.training_request(folder), last_step))
        process.start()
        process.join()
        assert process.exitcode == status
    assert list(map(int, Path("killed.steps").read_text().split())) == [1, 2, 3, 4, 5, 6, 5, 6, 7, 8]
    resumed, whole = trained("killed"), trained("whole")
    assert (resumed.losses, resumed.weights) == (whole.losses, whole.weights)


@pytest.mark.parametrize("name", CASES)
def test_adapters_in_bf16_are_merged_into_the_model_that_was_validated(runs, name, tmp_path):
    case = runs[name].but(lora={"rank": 2}, precision="bf16", learning_rate=2e-2)
    run = case.train(tmp_path / "run")
    task = case.task(weights=run.paths.model)
    batch = case.batch(task, "validation")
    losses, counts = zip(*(task(task.inputs(batch.only([at]))) for at in range(len(batch))), strict=True)
    assert (sum(losses) / sum(counts)).item() == pytest.approx(run.outcome["validation"]["loss"], rel=0.02)


@pytest.mark.parametrize("name", CASES)
def test_a_gpu_follows_the_cpu_although_lengths_are_rounded(runs, name, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with StandInGpu():
        run = runs[name].on("cuda").train(tmp_path / "run")
    assert run.losses == pytest.approx(trained(f"{name}_one").losses, abs=1e-4)


class ReadBacks(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func.__name__.startswith(("_local_scalar_dense", "nonzero", "equal", "is_nonzero"))
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("name", FURTHER_TASKS)
def test_a_pass_that_may_be_replayed_reads_nothing_back(runs, name):
    task = runs[name].task().train()
    inputs = task.inputs(runs[name].batch(task, count=5), training=True)
    with ReadBacks() as read:
        task(inputs)[0].backward()
    assert task.can_be_replayed and not read.count
