"""Frozen weights in 16 bits give the results of fp32 ones, and what is saved loses nothing of an adapter."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from snaketune.data.download.pretrained import config_files
from snaketune.serving.predict import predictions
from snaketune.tasks import base
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, write_json
from snaketune.workflow.prepared import pretrained_folder
from tests.chat import build_checkpoint, chat_experiment, messages
from tests.stand_in_gpu import StandInGpu
from tests.tasks.test_speech_checks import build_mms
from tests.tiny import experiment
from tests.training.on_two_ranks import run_on_ranks

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
LORA = {"lora": {"rank": 2}, "precision": "bf16", "learning_rate": 0.02}
WITH_HEAD = {"lora": {"rank": 2, "modules": ["v_proj", "lm_head"]}}
IDS = torch.arange(5, 205)[None]


def all_in_fp32(monkeypatch):
    monkeypatch.setattr(base, "stored_type", lambda _: FP32)
    monkeypatch.setattr(base.Task, "note_narrowable", lambda _: None)


def logits(folder):
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(folder, dtype=FP32)(IDS).logits


@pytest.mark.parametrize(
    ("architecture", "stored", "bytes_each"),
    [("llama", BF16, 2.05), ("llama", FP16, 2.05), ("llama", FP32, 2.6), ("gemma2", BF16, 2.8), ("gpt2", BF16, 2.5)],
)
def test_frozen_matrices_take_16_bits_and_change_no_result(project, monkeypatch, architecture, stored, bytes_each):
    evaluate = {"precision": "bf16", "exact_match": True, "prompts": ["7 coal"]}
    checkpoint = build_checkpoint("llama", architecture, stored)
    prepared = project.prepare(chat_experiment(checkpoint, train=LORA, evaluate=evaluate))

    def first_pass_and_scores():
        trainer = prepared.training()
        batch = trainer.examples.batch(trainer.sampler.step(1)[0])
        with trainer.ranks.autocast("bf16"):
            return trainer.task, trainer.task(trainer.task.inputs(batch))[0], prepared.score()

    task, *narrow = first_pass_and_scores()
    frozen = [weight for weight in task.parameters() if not weight.requires_grad]
    assert sum(weight.nbytes for weight in frozen) < bytes_each * sum(weight.numel() for weight in frozen)
    assert {each.dtype for each in (*task.buffers(), *task.trained_weights().values()) if each.is_floating_point()} == {
        FP32
    }
    assert task.uses_fast_path and task.runs_head_apart
    prompts = json.loads(Path("scores/outcome.json").read_text())["prompts"]
    all_in_fp32(monkeypatch)
    assert first_pass_and_scores()[1:] == tuple(narrow)
    assert json.loads(Path("scores/outcome.json").read_text())["prompts"] == prompts


def test_experts_take_16_bits_too(project, monkeypatch):
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    train = LORA | {"lora": {"rank": 2, "modules": ["v_proj"]}}
    prepared = project.prepare(chat_experiment(build_checkpoint("qwen", "qwen3_moe", BF16, **sizes), train=train))
    assert {weight.dtype for weight in prepared.training().task.parameters() if weight.ndim == 3} == {BF16}
    losses = prepared.train().losses
    all_in_fp32(monkeypatch)
    assert losses == pytest.approx(prepared.train("wide").losses, rel=5e-3)


@pytest.mark.parametrize("task", ["speech_seq2seq", "speech_ctc", "masked_lm"])
def test_a_merged_model_is_made_of_the_checkpoints_own_weights(project, monkeypatch, task):
    settings = experiment(task)
    if task == "masked_lm":
        settings |= {"model": str(project.prepare(settings, "base").train("base").paths.model), "tokenizer": {}}
    prepared = project.prepare(settings).but(**LORA | {"lora": {"rank": 2, "modules": ["v_proj", "value"]}})
    assert BF16 in {weight.dtype for weight in prepared.training().task.parameters()}
    narrow = prepared.train()
    all_in_fp32(monkeypatch)
    wide = prepared.train("wide")
    # Only the adapters' first values differ, where peft has drawn them in a 16-bit checkpoint's type.
    assert narrow.losses == pytest.approx(wide.losses, rel=5e-3)
    ours, theirs = (load_file(run.paths.model / "model.safetensors") for run in (narrow, wide))
    untrained = [name for name in theirs if not any(part in name for part in ("v_proj", "value", "lm_head"))]
    assert ours.keys() == theirs.keys()
    assert all(ours[name].dtype == FP32 and torch.equal(ours[name], theirs[name]) for name in untrained)


def test_a_frozen_language_adapter_of_mms_is_saved_as_that_languages(project):
    build_mms()
    settings = experiment("speech_ctc", model={"pretrained": "checkpoint"}, data={"language": "swe"})
    trained = project.prepare(settings).but(precision="bf16", freeze="encoder").train()
    saved, swedish = (
        load_file(trained.paths.model / "model.safetensors"),
        load_file("checkpoint/adapter.swe.safetensors"),
    )
    matrices = [name for name in swedish if "linear" in name and name.endswith("weight")]
    assert matrices and all(torch.equal(saved[name], swedish[name]) for name in matrices)


def test_conversations_keep_an_adapter_that_transformers_loads_and_that_is_what_is_scored(project):
    checkpoint = build_checkpoint("gemma", dtype=BF16, tie_word_embeddings=True)
    prepared = project.prepare(chat_experiment(checkpoint, train=LORA | WITH_HEAD | {"eval_steps": 4}))
    trainer = prepared.training()
    trainer.run()
    folder = trainer.paths.model
    assert [file.name for file in folder.glob("*.safetensors")] == ["adapter_model.safetensors"]
    with torch.no_grad(), trainer.task.without_autocast():
        expected = trainer.task.eval().model(IDS).logits
    assert (expected - logits(checkpoint)).abs().max() > 0.1
    torch.testing.assert_close(logits(folder), expected)

    plain, row = AutoModelForCausalLM.from_pretrained(folder, dtype=FP32), prepared.batch(trainer.task, "test", 1)
    ids, labels = (torch.tensor(row.cells(name)[0]).long()[None] for name in ("input_ids", "labels"))
    [record] = [each for each in prepared.score(folder) if each["id"] == row.texts("id")[0]]
    assert record["loss"] / record["targets"] == pytest.approx(plain(ids, labels=labels).loss.item(), rel=1e-5)

    [output] = pipeline("text-generation", str(folder), dtype=FP32)(messages("sky"), max_new_tokens=3, do_sample=False)
    [answer] = predictions(folder, ["sky"], False)
    assert answer.startswith(output["generated_text"][-1]["content"].strip()[:2])

    # Another experiment can start from it.
    assert config_files(str(folder), None) == Path(checkpoint).resolve()
    following = project.prepare(chat_experiment(folder, train=LORA | {"learning_rate": 1e-9}), "next")
    merged = pretrained_folder(following.paths)
    torch.testing.assert_close(logits(following.train("next").paths.model), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(logits(merged), expected, atol=1e-4, rtol=1e-4)
    assert AutoTokenizer.from_pretrained(merged).chat_template == AutoTokenizer.from_pretrained(folder).chat_template

    write_json(folder.with_name("run.json"), {"model_hash": read_json(prepared.paths.download("model"))["digest"]})
    predictions(folder, ["sky"], False)
    with Path(checkpoint, "model.safetensors").open("r+b") as weights:
        weights.seek(-2, 2)
        weights.write(b"\1\1")
    with pytest.raises(UserError, match="has changed since the adapter"):
        predictions(folder, ["sky"], False)

    shutil.rmtree(checkpoint)
    with pytest.raises(UserError, match=r"is an adapter for .*checkpoint"):
        predictions(folder, ["sky"], False)


def test_on_plain_text_the_model_is_merged_as_well(project):
    checkpoint = build_checkpoint("base", dtype=BF16, tie_word_embeddings=True)
    settings = chat_experiment(checkpoint, "materials/sentences.txt", train=LORA | WITH_HEAD)
    folder = project.prepare(settings).train().paths.model
    assert (folder / "model.safetensors").exists()
    assert (logits(folder) - logits(checkpoint)).abs().max() > 0.1
    torch.testing.assert_close(logits(folder), logits(folder / "adapter"), atol=1e-4, rtol=1e-4)
    assert next(predictions(folder, ["sky"], False)).startswith("sky")


def test_a_16_bit_checkpoint_is_not_widened_on_the_host(project):
    prepared = project.prepare(chat_experiment(build_checkpoint("llama", dtype=BF16), train=LORA))
    spec = base.ModelSpec(prepared.experiment.model, Path("checkpoint"), prepared.paths.tokenizer, precision="fp32")
    assert {weight.dtype for weight in base.load_task("causal_lm", spec).parameters() if weight.ndim > 1} == {BF16}
    expected = prepared.train("cpu").losses
    with StandInGpu():
        assert prepared.on("cuda").train().losses == pytest.approx(expected, rel=5e-3)


@pytest.mark.slow
def test_a_process_that_trains_adapters_peaks_at_little_over_2_bytes_per_frozen_weight(project):
    sizes = {"num_hidden_layers": 24, "hidden_size": 1024, "intermediate_size": 4096}
    sections = {"train": LORA | {"steps": 1, "batch_size": 1}, "data": {"validation_size": 1}}
    peaks, weights = [], []
    for name, config in (("tiny", {}), ("large", sizes)):
        checkpoint = build_checkpoint("gemma", dtype=BF16, folder=name, **config)
        request = project.prepare(chat_experiment(checkpoint, **sections), name).training_request(f"{name}_run")
        run_on_ranks([request], count=1, NO_GRADIENT="1")
        peaks.append(json.loads(request.outcome.read_text())["peak_memory_bytes"])
        weights.append(Path(checkpoint, "model.safetensors").stat().st_size / 2)
    bytes_each = (peaks[1] - peaks[0]) / (weights[1] - weights[0])
    print(f"{weights[1]:.3g} weights, peaks {peaks}: {bytes_each:.2f} bytes each")
    assert 1.9 < bytes_each < 3
