"""Sharding changes what a rank holds, and not the experiment."""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from snaketune.training.distributed.strategy import should_shard
from snaketune.workflow.paths import TrainingPaths
from tests.chat import build_checkpoint, chat_experiment
from tests.layouts import build_w2v_bert
from tests.project import Project, Trained, read_records
from tests.tiny import TASKS, WHISPER_SECONDS, WORDS, experiment, spoken, write_speech
from tests.training.on_two_ranks import run_on_ranks

# Clipping would hide a gradient of the wrong size.
EXACT = {"steps": 20, "dropout": 0, "eval_steps": 10, "save_steps": 10, "max_grad_norm": None, "shard": True}
NOISY = {"steps": 6, "dropout": None, "spec_augment": True}


def cases():
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, words)) for words in (2, 12 * WHISPER_SECONDS, 3)]
    uneven = write_speech(Path("uneven"), [(text, spoken(text, random)) for text in texts])
    whisper = experiment("speech_seq2seq")["data"]["source"]
    return {
        **{task: experiment(task, train=EXACT) for task in TASKS},
        "short_beside_long": experiment(
            "speech_seq2seq",
            data={"source": {"train": whisper, "test": uneven}, "test_size": "all"},
            train=EXACT | {"subsample_silence": False, "lora": {"rank": 2}, "activation_checkpointing": True},
        ),
        "timestamps": experiment("speech_seq2seq", train=EXACT | {"timestamps": True}),
        "w2v_bert": experiment("speech_ctc", model={"pretrained": build_w2v_bert("w2v-bert")}, train=EXACT),
        "idle_rank": experiment(
            "causal_lm",
            data={"validation_size": 1, "test_size": 1},
            train=EXACT | {"batch_size": 1},
            evaluate={"prompts": ["1 2"]},
        ),
        "uneven_passes": experiment(
            "masked_lm", train=EXACT | {"batch_size": 5, "micro_batch_size": 2, "max_grad_norm": 0.3}
        ),
        "tied_chat": chat_experiment(
            build_checkpoint("qwen", tie_word_embeddings=True),
            train=EXACT,
            evaluate={"exact_match": True, "prompts": ["7 coal"]},
        ),
    }


def trained(folder):
    return Trained(TrainingPaths(Path(folder)))


def without_the_end(source, target):
    shutil.copytree(source, target)
    shutil.rmtree(f"{target}/checkpoints/step_20")


@pytest.fixture(scope="module")
def runs(materials, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sharding"), materials)
    with chdir(project.root):
        prepared = {name: project.prepare(settings, name) for name, settings in cases().items()}
        requests = []
        for name, case in prepared.items():
            weights = case.train(f"{name}_one").paths.model
            requests += [case.training_request(f"{name}_two", 2), case.scoring_request(f"{name}_scored", weights, 2)]
        for task in TASKS:
            without_the_end(f"{task}_one", f"{task}_moved")
            requests += [prepared[task].training_request(f"{task}_moved", 2)]
        for precision in ("bf16", "fp16"):
            half = prepared["tied_chat"].but(precision=precision, steps=8)
            requests += [half.but(shard=shard).training_request(f"{precision}_{shard}", 2) for shard in (True, False)]
        narrow = build_checkpoint("qwen", dtype=torch.bfloat16, folder="narrow", tie_word_embeddings=True)
        lora = {"precision": "bf16", "steps": 8, "lora": {"rank": 2, "modules": ["v_proj", "up_proj", "lm_head"]}}
        prepared["lora"] = project.prepare(chat_experiment(narrow, train=EXACT | lora), "lora")
        requests += [prepared["lora"].but(shard=shard).training_request(f"lora_{shard}", 2) for shard in (True, False)]
        requests += [prepared["lora"].scoring_request("lora_scored", Path("lora_True/model"), 2)]
        merged = prepared["speech_seq2seq"].but(precision="bf16", steps=2, lora={"rank": 2})
        requests += [merged.training_request("merged", 2)]
        skipping = experiment("speech_ctc", model={"config": {"layerdrop": 0.5}}, train=EXACT | NOISY)
        requests += [project.prepare(skipping, "skipping").training_request("skipping", 2)]
        run_on_ranks(requests)
        yield prepared


NAMES = [*TASKS, "short_beside_long", "timestamps", "w2v_bert", "idle_rank", "uneven_passes", "tied_chat"]


@pytest.mark.parametrize("name", NAMES)
def test_two_sharded_ranks_have_the_gradient_the_losses_and_the_model_of_one(runs, name):
    alone = runs[name].training(f"{name}_first")
    alone.train_step()
    expected, gradient = alone.stepper.gradients.whole(), torch.load(f"{name}_two/gradient_0.pt")
    one, two = trained(f"{name}_one"), trained(f"{name}_two")
    error = float((gradient - expected).norm() / expected.norm())
    print(f"{name}: gradient {error:.1e}, losses {np.abs(np.subtract(one.losses, two.losses)).max():.1e}")
    assert (one.outcome["sharded"], two.outcome["sharded"], len(two.losses)) == (False, True, 20)
    assert error < 1e-4
    assert two.losses == pytest.approx(one.losses, abs=1e-4)
    assert two.outcome["validation"] == pytest.approx(one.outcome["validation"], rel=1e-4)
    assert two.history[-1].get("prompts") == one.history[-1].get("prompts")
    scored = [sum(record["loss"] for record in runs[name].score(run.paths.model)) for run in (one, two)]
    assert scored[1] == pytest.approx(scored[0], rel=1e-3)
    assert load_file(two.paths.model / "model.safetensors").keys() == {
        *load_file(one.paths.model / "model.safetensors")
    }


@pytest.mark.parametrize("name", NAMES)
def test_sharded_ranks_with_unequal_work_score_each_row_once(runs, name):
    case, weights = runs[name], trained(f"{name}_one").paths.model
    one, two = case.score(weights), read_records(case.scoring_request(f"{name}_scored", weights))
    assert two == [record | {"loss": pytest.approx(record["loss"], rel=1e-5)} for record in one]


@pytest.mark.parametrize("task", TASKS)
def test_a_checkpoint_resumes_sharded_or_not(runs, task, messages):
    without_the_end(f"{task}_two", f"{task}_back")
    back, expected = runs[task].train(f"{task}_back"), trained(f"{task}_one").losses
    assert "resuming from step 10" in messages.text
    assert back.losses == pytest.approx(expected, abs=1e-4)
    assert not Path(f"{task}_moved/gradient_0.pt").exists()  # It did not start afresh.
    assert trained(f"{task}_moved").losses == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", ["bf16", "fp16", "lora"])
def test_half_precision_is_that_of_replicated_ranks(runs, kind):
    assert trained(f"{kind}_True").losses == pytest.approx(trained(f"{kind}_False").losses, rel=2e-3)


def test_an_adapter_on_16_bit_shards_is_saved_whole_and_scored_sharded(runs):
    def losses(records):
        return [record["loss"] for record in records]

    case, weights = runs["lora"], Path("lora_True/model")
    expected = losses(case.score(weights))
    assert losses(read_records(case.scoring_request("lora_scored", weights))) == pytest.approx(expected, rel=1e-5)
    assert losses(case.score(Path("lora_False/model"))) == pytest.approx(expected, rel=5e-3)
    assert losses(case.score()) != pytest.approx(expected, rel=5e-3)


def test_shards_that_fit_only_in_16_bits_are_scored_as_in_32(project):
    narrow = build_checkpoint("qwen", dtype=torch.bfloat16, tie_word_embeddings=True)
    case = project.prepare(chat_experiment(narrow, train={"lora": {"rank": 2}, "shard": True}))
    weights = case.train().paths.model
    run_on_ranks([request := case.scoring_request("narrow", weights, 2)], NO_ROOM_FOR_FP32="1")
    assert Path("held_in").read_text() == "bf16"
    exact = [record["loss"] for record in case.score(weights)]
    assert [record["loss"] for record in read_records(request)] == pytest.approx(exact, rel=1e-4)


def test_an_adapter_on_16_bit_shards_is_merged_where_that_is_what_is_saved(runs):
    assert len(runs["speech_seq2seq"].score(Path("merged/model"))) > 1


def test_ranks_skip_the_same_layers(runs):
    assert len(trained("skipping").losses) == 6


def test_a_rank_holds_about_half(runs):
    held = json.loads(Path("tied_chat_two/held_1.json").read_text())
    whole = sum(weight.nbytes for weight in runs["tied_chat"].task().parameters())
    assert held == pytest.approx({"weights": whole / 2, "gradients": whole / 2, "optimizer": whole}, rel=0.03)


@pytest.mark.parametrize(("room", "is_sharded"), [(2, False), (0.9, True)])
def test_auto_shards_what_would_not_fit_replicated(runs, room, is_sharded):
    task = runs["tied_chat"].task()
    with_adamw = 4 * sum(weight.nbytes for weight in task.parameters())
    assert should_shard(task, SimpleNamespace(world_size=8), "fp32", room * with_adamw) == is_sharded


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.promise
def test_a_run_that_is_killed_while_sharded_resumes_on_one_rank(project, messages, task):
    prepared = project.prepare(experiment(task, train=EXACT))
    assert run_on_ranks([prepared.training_request("run", 2)], check=False, KILL_AT_STEP="14").returncode
    resumed, whole = prepared.train(), prepared.train("whole")
    print(f"{task}: resumed {np.abs(np.subtract(resumed.losses, whole.losses)).max():.1e}")
    assert "resuming from step 10" in messages.text
    assert resumed.losses == pytest.approx(whole.losses, abs=1e-4)


@pytest.mark.slow
def test_on_stand_in_gpus_no_shard_meets_a_tensor_of_the_host(project):
    narrow = build_checkpoint("qwen", dtype=torch.bfloat16, tie_word_embeddings=True)
    lora = {"lora": {"rank": 2}, "precision": "bf16"}
    short = EXACT | {"steps": 4, "eval_steps": 2, "save_steps": 2}
    settings = {task: experiment(task, train=short) for task in TASKS} | {
        "lora": chat_experiment(narrow, train=short | lora)
    }
    prepared = {name: project.prepare(each, name) for name, each in settings.items()}
    requests = [
        request
        for name, case in prepared.items()
        for request in (
            case.on("cuda").training_request(name, 2),
            case.on("cuda").scoring_request(f"{name}_scored", Path(name, "model"), 2),
        )
    ]
    run_on_ranks(requests, STAND_IN_GPU="1", NO_GRADIENT="1")
    for name, case in prepared.items():
        assert (trained(name).outcome["sharded"], trained(name).outcome["hardware"]["device"]) == (True, "stand-in GPU")
        assert trained(name).losses == pytest.approx(case.train(f"{name}_cpu").losses, rel=2e-3)
        ours, theirs = read_records(case.scoring_request(f"{name}_scored", None)), case.score(Path(name, "model"))
        assert [each["loss"] for each in ours] == pytest.approx([each["loss"] for each in theirs], rel=1e-3)


@pytest.mark.slow
def test_three_ranks_with_unequal_shards_agree_with_one_compiled_too(project):
    prepared = project.prepare(experiment("causal_lm", train=EXACT))
    compiled = prepared.but(compile=True).training_request("compiled", 3)
    run_on_ranks([prepared.training_request("three", 3), compiled], count=3)
    expected = pytest.approx(prepared.train().losses, abs=1e-4)
    assert (trained("three").losses, trained("compiled").losses) == (expected, expected)
    assert trained("compiled").outcome["compiled"]


@pytest.mark.slow
def test_a_ranks_share_of_300_million_weights_halves(project):
    sizes = {"num_hidden_layers": 24, "hidden_size": 1024, "num_attention_heads": 8, "intermediate_size": 2816}
    train = {"steps": 1, "batch_size": 2, "optimizer": "adamw", "shard": True}
    settings = experiment("causal_lm", data={"validation_size": 1}, train=train)
    settings["model"] = {"architecture": "llama", "config": sizes, "max_length": 16}
    prepared, held = project.prepare(settings), {}
    for count in (1, 2):
        run_on_ranks([prepared.training_request(f"on_{count}", count)], count, NO_GRADIENT="1")
        held[count] = json.loads(Path(f"on_{count}/held_{count - 1}.json").read_text())
        print(count, held[count], "peak", trained(f"on_{count}").outcome["peak_memory_bytes"])
    assert held[1]["weights"] > 4 * 300e6
    assert held[2] == pytest.approx({kind: size / 2 for kind, size in held[1].items()}, rel=0.01)
