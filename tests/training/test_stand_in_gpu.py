"""The CUDA path, on the stand-in for a GPU."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from snaketune.config.train import Decoding
from snaketune.training import worker
from snaketune.training.distributed import cuda
from snaketune.training.optimizers import Optimizers
from snaketune.utils.errors import UserError
from tests.project import corpora
from tests.stand_in_gpu import CARDS, StandInGpu
from tests.tiny import build_wav2vec2, experiment

AUGMENTED = {"speed_perturbation": True, "spec_augment": True}
LLAMA = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
CASES = {
    "gpt2": experiment("causal_lm", model={"config": {"pad_token_id": 0}}, evaluate={"prompts": ["3 4"]}),
    "llama": experiment("causal_lm", model={"architecture": "llama", "config": LLAMA}),
    "roberta": experiment("masked_lm", evaluate={"prompts": ["alle <mask>"]}),
    "electra": experiment("masked_lm", model={"architecture": "electra", "config": LLAMA}),
    "wav2vec2": experiment("speech_ctc", train=AUGMENTED | {"freeze": "nothing"}),
    "whisper_timestamps": experiment("speech_seq2seq", train=AUGMENTED | {"timestamps": True}),
    "whisper": experiment("speech_seq2seq", data={"language": None}, train=AUGMENTED),
    "whisper_exact": experiment(
        "speech_seq2seq", train={"subsample_silence": False, "lora": {"rank": 2}}, evaluate={"beams": 2}
    ),
}


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    """As in a worker, where a look for kernels on the Hub fails."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)


def read_backs_of_a_step(gpu, trainer):
    for _ in range(3):  # They make the optimizer's state, record a graph and check its replay.
        trainer.stepper.step(trainer.collate(1), 1e-3)
    gpu.read_backs.clear()
    trainer.stepper.step(trainer.collate(1), 1e-3)
    return list(gpu.read_backs)


@pytest.mark.parametrize("name", CASES)
def test_training_and_scoring_follow_the_cpu_although_lengths_are_rounded(project, name):
    prepared = project.prepare(CASES[name]).but(dropout=0)
    expected = prepared.train("cpu")
    records = prepared.score(expected.paths.model)
    with StandInGpu():
        trained = prepared.on("cuda").train()
        scored = prepared.on("cuda").score(expected.paths.model)
    assert (trained.outcome["hardware"]["device"], trained.outcome["fast_path"]) == ("stand-in GPU", True)
    assert trained.losses == pytest.approx(expected.losses, rel=1e-4)
    assert trained.outcome["validation"] == pytest.approx(expected.outcome["validation"], rel=1e-4)
    assert scored == [record | {"loss": pytest.approx(record["loss"], rel=1e-4)} for record in records]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("has_bf16", "precision", "allowed"), [(True, "bf16", 0), (False, "fp16", 1)])
def test_a_step_reads_nothing_back_but_whether_fp16_overflowed(project, name, has_bf16, precision, allowed):
    prepared = project.prepare(CASES[name]).but(precision="auto", micro_batch_size=4, activation_checkpointing=has_bf16)
    with StandInGpu(has_bf16) as gpu:
        trainer = prepared.on("cuda").training()
        read_backs = read_backs_of_a_step(gpu, trainer)
    assert trainer.stepper.precision == precision
    assert len(read_backs) == allowed, read_backs
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_losses_are_read_back_together_and_not_at_each_step(project, monkeypatch):
    monkeypatch.setattr("snaketune.training.history._SECONDS_BETWEEN_LINES", 1e9)
    prepared = project.prepare(experiment("causal_lm", train={"steps": 12}))
    with StandInGpu() as gpu:
        trainer = prepared.on("cuda").training()
        gpu.read_backs.clear()
        for _ in range(12):
            trainer.train_step()
    assert sum("history.py" in line for line in gpu.read_backs) == 2  # for the first progress line, and the last


@pytest.mark.parametrize("name", ["llama", "roberta"])
def test_a_pretrained_language_model_needs_no_network(project, name):
    model = project.prepare(CASES[name], "first").train("first").paths.model
    prepared = project.prepare(CASES[name] | {"model": {"pretrained": str(model)}, "tokenizer": {}})
    with StandInGpu():
        assert len(prepared.on("cuda").train().losses) == 4


def test_a_run_begun_on_a_gpu_in_fp16_resumes_there(project):
    prepared = project.prepare(experiment("masked_lm", train={"precision": "auto", "save_steps": 3})).on("cuda")
    with StandInGpu(has_bf16=False):
        weights = prepared.train().weights
        trainer = prepared.training()
        assert trainer.progress.step == 3
        trainer.run()
    assert (trainer.paths.model / "model.safetensors").read_bytes() == weights


def test_the_stand_in_notices_a_tensor_left_on_the_host_and_a_read_back():
    with StandInGpu() as gpu:
        there = torch.ones(3, device="cuda")
        assert (there.device.type, (there * torch.tensor(2)).is_cuda, there.cpu().is_cuda) == ("cuda", True, False)
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.arange(3)
        gpu.read_backs.clear()
        for read in (
            torch.Tensor.tolist,
            torch.nonzero,
            lambda x: x[x > 0],
            lambda x: bool(x.sum()),
            lambda x: x.cpu(),
        ):
            read(there)
    assert len(gpu.read_backs) == 5


def test_whisper_decodes_with_one_read_back_in_four_tokens_and_casts_the_audio_once(project):
    prepared = project.prepare(experiment("speech_seq2seq"))
    task, steps = prepared.task(training=False), []
    batch = prepared.batch(task, count=3)
    task.model.generation_config.suppress_tokens.append(task.metadata.end_id)
    task.model.model.encoder.register_forward_hook(lambda *_: gpu.casts.clear())
    task.model.proj_out.register_forward_hook(lambda *_: steps.append(1))
    with StandInGpu() as gpu, torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        task.move_to(torch.device("cuda"))
        task.score(batch, Decoding())
    frames, width = task.model.config.max_source_positions, task.model.config.d_model
    assert len(steps) > 10
    assert len(gpu.read_backs) <= len(steps) / 4 + 2
    assert sum(sorted(shape) == sorted([3, frames, width]) for shape in gpu.casts) == 1


@pytest.mark.parametrize(("task", "operation"), [("speech_ctc", "conv1d"), ("speech_seq2seq", "stft")])
def test_many_lengths_become_a_few_shapes_and_clips_go_through_together(project, task, operation):
    prepared = project.prepare(experiment(task, train={"steps": 16, "batch_size": 2, "speed_perturbation": True}))
    with StandInGpu() as gpu:
        trainer = prepared.on("cuda").training()
        gpu.shapes.clear()
        for _ in range(16):
            trainer.train_step()
    lengths = {trainer.collate(step).whole.length.max() for step in range(1, 17)}
    convolutions = 3 if task == "speech_ctc" else 1  # The first of four is a matrix product.
    assert {shape[0] for shape in gpu.shapes[operation]} == {2}
    assert len(gpu.shapes[operation]) / convolutions <= 8 < len(lengths)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["speech_ctc", "speech_seq2seq"])
def test_an_epoch_of_real_speech_has_at_most_32_lengths(project, task):
    from tests.tiny import build_whisper

    folder = Path("checkpoint")
    model = build_wav2vec2(folder) if task == "speech_ctc" else build_whisper(folder, seconds=30, positions=448)
    data = {"source": str(corpora() / "speech/kerstin-de")}
    train = {"epochs": 1, "batch_size": 4, "speed_perturbation": True}
    prepared = project.prepare(experiment(task, data=data, model={"pretrained": model}, train=train))
    with StandInGpu():
        trainer = prepared.on("cuda").training()
        steps = [trainer.collate(step) for step in range(1, trainer.sampler.steps + 1)]
    inputs = [micro_batch for step in steps for micro_batch in step.inputs]
    lengths = {
        "audio": {given.get("samples") if task == "speech_seq2seq" else given["audio"].shape[1] for given in inputs},
        **{name: {given[name].shape[1] for given in inputs} for name in ("kept_frames", "tokens") if name in inputs[0]},
    }
    print({name: len(values) for name, values in lengths.items()}, len(trainer.examples))
    assert len(trainer.examples) > 500
    assert sum(map(len, lengths.values())) <= 32


def test_a_model_that_cannot_fit_is_refused_before_its_first_step_and_fits_with_adapters(project):
    prepared = project.prepare(experiment("speech_seq2seq")).on("cuda")
    weights = sum(value.numel() * 4 for value in load_file("materials/whisper/model.safetensors").values())
    with StandInGpu(memory_bytes=2 * weights):
        with pytest.raises(UserError, match=r"does not fit into the stand-in GPU.*train\.lora"):
            prepared.training()
        assert len(prepared.but(lora={"rank": 1}).train().losses) == 4


def test_running_out_of_memory_in_the_optimizer_is_explained(project, monkeypatch):
    def exhausted(self):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Optimizers, "step", exhausted)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(worker, "OFFLINE", {})
    monkeypatch.setattr(worker, "start_logging", lambda _: None)
    with pytest.raises(UserError, match="ran out of memory where smaller micro-batches cannot help"):
        worker.work(project.prepare(experiment("causal_lm")).training_request("run"))


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ((7, 0), r"compute capability 7\.0\). Install its build for CUDA 12\.6"),
        ((12, 0), "the newest CUDA"),
        ((8, 9), None),
    ],
)
def test_a_card_that_torch_has_no_kernels_for_is_named(card, message):
    with StandInGpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_capability", lambda _: card)
        if not message:
            assert cuda.start_device().type == "cuda"
            return
        with pytest.raises(UserError, match=message):
            cuda.start_device()


def test_on_a_node_that_planning_has_not_seen_an_old_driver_is_named_with_the_build_that_suits_it(monkeypatch):
    monkeypatch.setattr(cuda, "listed_gpus", lambda: [replace(CARDS[0], driver="550.54.15")])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("snaketune.hardware.torch_builds.installed_cuda", lambda: "13.0")
    with pytest.raises(UserError, match=r"CUDA 13\.0, which needs driver 580 or newer, and this one is 550\.54.*cu126"):
        cuda.start_device()


@pytest.mark.parametrize(("hangs", "message"), [(True, "did not end within"), (False, "gave a wrong sum")])
def test_a_first_exchange_that_hangs_or_garbles_names_the_remedy(monkeypatch, hangs, message):
    import threading

    released = threading.Event()
    monkeypatch.setattr(cuda, "NCCL_START_SECONDS", 0.1 if hangs else 60)
    monkeypatch.setattr(cuda.dist, "all_reduce", lambda *_, **__: hangs and released.wait())
    monkeypatch.setattr(cuda.dist, "get_world_size", lambda: 2)
    with StandInGpu(), pytest.raises(UserError, match=f"{message}.*NCCL_P2P_DISABLE=1"):
        cuda.start_nccl(None, torch.device("cuda"))
    released.set()
