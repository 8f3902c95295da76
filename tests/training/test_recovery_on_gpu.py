"""What goes wrong on a GPU and must cost no result, on the stand-in for one."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from snaketune.training import inference
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.graphs import Graphed
from snaketune.training.memory import ShareTooSmallError
from snaketune.training.stepper import LossScale
from snaketune.training.trainer import Trainer
from tests.project import Trained
from tests.stand_in_gpu import StandInGpu
from tests.tiny import experiment

FULL_CARD = [
    "cuFFT error: CUFFT_INTERNAL_ERROR",
    "GET was unable to find an engine to execute this computation",
    "Triton Error [CUDA]: out of memory",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
]


@pytest.fixture
def prepared(project, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return project.prepare(experiment("causal_lm", train={"dropout": 0, "steps": 6, "learning_rate": 5e-3})).on("cuda")


def failing_above(rows, error):
    def fail(_task, arguments):
        if len(arguments[0]["input_ids"]) > rows:
            raise error

    return fail


@pytest.mark.parametrize("words", FULL_CARD)
def test_a_full_card_in_another_librarys_words_gives_smaller_micro_batches(prepared, messages, words):
    expected = prepared.on("cpu").train("cpu").losses
    with StandInGpu():
        trainer = prepared.training()
        trainer.task.register_forward_pre_hook(failing_above(2, RuntimeError(words)))
        trainer.run()
    assert "going on with smaller micro-batches" in messages.text
    assert Trained(trainer.paths).losses == pytest.approx(expected, rel=1e-4)


def test_another_error_is_not_taken_for_a_full_card(prepared):
    with StandInGpu(), pytest.raises(RuntimeError, match="device-side assert"):
        trainer = prepared.training()
        trainer.task.register_forward_pre_hook(failing_above(2, RuntimeError("CUDA error: device-side assert")))
        trainer.run()


def test_a_job_that_outgrows_its_share_saves_and_ends_as_if_it_had_had_the_whole_card(prepared):
    with StandInGpu():
        expected = prepared.train("whole").weights
        request = prepared.training_request("run")
        request = request.model_copy(update={"runtime": request.runtime.model_copy(update={"card_share": 0.25})})
        trainer = Trainer(request.params, request, Ranks(request.runtime))
        trainer.train_step()
        Graphed.forget_all()
        trainer.task.register_forward_pre_hook(failing_above(0, torch.OutOfMemoryError()))
        with pytest.raises(ShareTooSmallError):
            trainer.run()
        resumed = prepared.training()
        assert resumed.progress.step == 1
        resumed.run()
    assert Trained(resumed.paths).weights == expected


def test_a_share_that_is_too_small_for_the_last_validation_costs_no_training(prepared, monkeypatch):
    def outgrow():
        raise ShareTooSmallError

    with StandInGpu():
        expected, trainer = prepared.train("whole").weights, prepared.training()
        monkeypatch.setattr(trainer, "_validate_best", outgrow)
        with pytest.raises(ShareTooSmallError):
            trainer.run()
        resumed = prepared.training()
        assert resumed.progress.step == 6
        resumed.run()
    assert Trained(resumed.paths).weights == expected


def test_when_the_graphs_of_the_passes_go_so_does_that_of_the_update(prepared):
    with StandInGpu():
        trainer = prepared.training()
        for _ in range(3):
            trainer.train_step()
        assert trainer.stepper.updates.replays
        trainer.stepper.passes.is_on = False
        trainer.task.register_forward_pre_hook(failing_above(2, torch.OutOfMemoryError()))
        trainer.train_step()
    assert not trainer.stepper.updates.replays


def test_a_step_that_overflows_fp16_is_done_again_and_none_is_skipped(prepared):
    expected = prepared.on("cpu").train("cpu").losses
    with StandInGpu(has_bf16=False):
        trainer = prepared.but(precision="auto").training()
        trainer.stepper.loss_scale = LossScale(2.0**30)
        trainer.run()
    assert trainer.stepper.loss_scale.scale < 2.0**24
    assert expected[0] - expected[-1] > 0.02
    assert Trained(trainer.paths).losses == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("task", ["causal_lm", "masked_lm", "speech_seq2seq"])
def test_replayed_steps_give_the_weights_of_plain_ones_with_dropout_on(project, task):
    prepared = project.prepare(experiment(task, train={"dropout": 0.1, "steps": 16})).on("cuda")
    with StandInGpu():
        replayed, plain = prepared.training("replayed"), prepared.training("plain")
        plain.stepper.passes.is_on = plain.stepper.updates.is_on = False
        replayed._train()
        assert replayed.stepper.passes.replays and replayed.stepper.updates.replays
        replayed.run()
        plain.run()
    assert Trained(replayed.paths).weights == Trained(plain.paths).weights


def test_a_model_that_decides_on_the_host_is_not_replayed(prepared):
    def scale_by_the_data(_module, _arguments, output):
        return output * (1 + float(output.detach().std()))

    with StandInGpu():
        trainer = prepared.training()
        trainer.task.model.get_input_embeddings().register_forward_hook(scale_by_the_data)
        trainer.run()
    assert not trainer.stepper.passes.is_on
    assert len(Trained(trainer.paths).losses) == 6


def test_the_best_weights_are_written_only_with_a_checkpoint(prepared):
    with StandInGpu():
        trainer = prepared.but(eval_steps=1).training()
        trainer._train()
    assert trainer.progress.best_step
    assert not any(trainer.paths.checkpoints.glob("*"))


@pytest.mark.parametrize(("error", "is_used"), [(0, True), (0.1, False)])
def test_scoring_takes_tf32_only_if_a_sample_scores_the_same_with_it(prepared, monkeypatch, error, is_used):
    def round_badly(module, _arguments, output):
        if isinstance(module, torch.nn.LayerNorm) and torch.backends.cuda.matmul.allow_tf32:
            return output * (1 + error)
        return None

    weights = prepared.on("cpu").train().paths.model
    exact = prepared.on("cpu").score(weights, "exact")
    monkeypatch.setattr(inference, "_FEWEST_EXAMPLES_FOR_TF32", 1)
    monkeypatch.setattr(inference, "_LEAST_FLOPS_FOR_TF32", 0)
    with StandInGpu(), torch.nn.modules.module.register_module_forward_hook(round_badly):
        scored = prepared.score(weights)
    assert torch.backends.cuda.matmul.allow_tf32 == is_used
    assert scored == [record | {"loss": pytest.approx(record["loss"], rel=1e-5)} for record in exact]


def test_adapters_on_a_model_that_fits_only_in_16_bits_are_scored_as_in_32(project, prepared):
    base = prepared.on("cpu").train("base").paths.model
    weights = {name: weight.bfloat16() for name, weight in load_file(base / "model.safetensors").items()}
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    settings = experiment("causal_lm", train={"lora": {"rank": 2}}) | {"model": {"pretrained": str(base)}}
    tuned = project.prepare(settings | {"tokenizer": {}}, "tuned")
    adapter = tuned.train("tuned").paths.model
    exact = tuned.score(adapter, "exact")
    with StandInGpu(memory_bytes=int(1.7 * sum(weight.nbytes for weight in weights.values()))):
        scored = tuned.on("cuda").score(adapter)
    assert scored == [record | {"loss": pytest.approx(record["loss"], rel=1e-4)} for record in exact]
