from functools import partial

import pytest
import torch

from snaketune.training.compilation import may_repay_compiling
from snaketune.utils.errors import UserError
from tests.tiny import TASKS, experiment


@pytest.fixture
def backend(monkeypatch):
    """Real tracing with another last stage, since generating code takes a minute a model."""
    real = torch.compile
    torch._dynamo.reset()
    return lambda chosen: monkeypatch.setattr(
        torch, "compile", lambda function, options, **more: real(function, backend=chosen, **more)
    )


def test_real_lengths_a_short_last_step_and_validation_need_few_compilations(project, backend):
    graphs = []
    backend(lambda graph, _: graphs.append(graph) or graph)
    prepared = project.prepare(experiment("masked_lm", train={"epochs": 2, "batch_size": 13, "eval_steps": 3}))
    compiled, plain = prepared.but(compile=True).train(), prepared.train("plain")
    assert (compiled.outcome["compiled"], plain.outcome["compiled"]) == (True, False)
    assert compiled.losses == pytest.approx(plain.losses, rel=1e-5)
    assert 1 <= len(graphs) <= 6


def test_a_compiled_run_resumes_uncompiled(project, backend):
    backend("eager")
    prepared = project.prepare(experiment("causal_lm", train={"save_steps": 3}))
    weights = prepared.but(compile=True).train().weights
    trainer = prepared.training()
    assert trainer.progress.step == 3
    trainer.run()
    assert (trainer.paths.model / "model.safetensors").read_bytes() == weights


def miscompiling(graph, _):
    return lambda *inputs: [1.1 * value if value.requires_grad else value for value in graph(*inputs)]


def giving_nan(graph, _):
    return lambda *inputs: [torch.nan * value if value.requires_grad else value for value in graph(*inputs)]


def lacking_a_compiler(graph, _):
    raise OSError("no C++ compiler")


@pytest.mark.parametrize(
    ("broken", "cause"),
    [(miscompiling, "gradients differ"), (giving_nan, "gradients differ"), (lacking_a_compiler, "no C\\+\\+ compiler")],
)
def test_a_compiler_that_does_not_work_is_an_error_if_asked_for_and_else_passed_over(
    project, backend, monkeypatch, broken, cause
):
    backend(broken)
    prepared = project.prepare(experiment("causal_lm"))
    expected = prepared.train("plain")
    with pytest.raises(UserError, match=f"(?s){cause}.*train.compile: false"):
        prepared.but(compile=True).training()
    monkeypatch.setattr("snaketune.training.trainer.may_repay_compiling", lambda *_: True)
    trained = prepared.train()
    assert (trained.outcome["compiled"], trained.weights) == (False, expected.weights)


def test_auto_compiles_long_runs_on_a_gpu_only(project):
    prepared = project.prepare(experiment("causal_lm"))
    task = prepared.task()
    repays = partial(may_repay_compiling, task, prepared.batch(task))
    assert not repays(examples_per_rank=1e12)
    task.device = torch.device("cuda")
    assert [repays(1e4), repays(1e12)] == [False, True]


@pytest.mark.parametrize(("compiled_seconds", "is_kept"), [(0.9, True), (1.1, False)])
def test_auto_compiles_at_a_real_steps_shape_and_keeps_the_faster(
    project, backend, monkeypatch, compiled_seconds, is_kept
):
    first_shapes = []
    backend(lambda graph, _: lambda *inputs: first_shapes.append(max(map(_size, inputs))) or graph(*inputs))
    monkeypatch.setattr("snaketune.training.trainer.may_repay_compiling", lambda *_: True)
    monkeypatch.setattr(
        "snaketune.training.compilation._seconds_of",
        lambda stepper, _: compiled_seconds if stepper.compiler.is_on else 1,
    )
    trainer = project.prepare(experiment("causal_lm", train={"batch_size": 16})).training()
    assert trainer.stepper.compiler.is_on == is_kept
    assert first_shapes[0] == len(trainer.collate(1).micro_batches[0]) > 2


def _size(value):
    """Gives the rows of a block's hidden states."""
    return len(value) if isinstance(value, torch.Tensor) and value.ndim == 3 else 0


def test_compiled_code_that_fails_late_gives_way_and_the_step_is_done_again(project, backend, messages):
    failures = []

    def fail(_gradient):
        if failures:
            raise failures.pop()

    def failing_backwards(graph, _):
        def run(*inputs):
            outputs = graph(*inputs)
            next(value for value in outputs if value.requires_grad).register_hook(fail)
            return outputs

        return run

    backend(failing_backwards)
    prepared = project.prepare(experiment("causal_lm"))
    trainer = prepared.but(compile=True).training()
    trainer.train_step()
    failures.append(RuntimeError("an illegal instruction"))
    trainer.run()
    assert "goes on uncompiled, since torch.compile failed: RuntimeError: an illegal" in messages.text
    assert (trainer.paths.model / "model.safetensors").read_bytes() == prepared.train("plain").weights


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_generated_code_follows_the_uncompiled_run_with_dropout_on(project, task):
    prepared = project.prepare(experiment(task, train={"dropout": 0.1, "steps": 8, "learning_rate": 5e-3}))
    compiled = prepared.but(compile=True).train()
    assert compiled.outcome["compiled"]
    assert compiled.losses == pytest.approx(prepared.train("plain").losses, rel=1e-4)
