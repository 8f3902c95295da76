import copy
import math
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from snaketune.config.train import TrainConfig
from snaketune.training.batch_sampler import BatchSampler
from snaketune.training.batching import cut
from snaketune.training.muon import Muon
from snaketune.training.schedule import Progress, Schedule
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json_lines
from tests.tiny import TASKS, experiment

AUGMENTED = {"speed_perturbation": True, "spec_augment": True}


class Killed(BaseException):
    pass


def interrupt(training, at_step, action):
    step = training.stepper.step

    def stepping(collated, rate):
        if collated.number == at_step:
            action()
        return step(collated, rate)

    training.stepper.step = stepping
    return training


def kill():
    raise Killed


def test_the_loop_equals_a_textbook_one(project):
    recipe = {
        "steps": 8,
        "dropout": 0,
        "optimizer": "adamw",
        "weight_decay": 0.5,
        "max_grad_norm": 0.3,
        "learning_rate": 0.02,
    }
    training = project.prepare(experiment("causal_lm", train=recipe | {"warmup_steps": 2})).training()
    model = copy.deepcopy(training.task.model)
    model.transformer.wte.sparse = model.transformer.wpe.sparse = False
    plain = [parameter for name, parameter in model.named_parameters() if "bias" in name or "ln_" in name]
    decayed = [parameter for parameter in model.parameters() if all(parameter is not other for other in plain)]
    optimizer = torch.optim.AdamW([{"params": decayed, "weight_decay": 0.5}, {"params": plain, "weight_decay": 0}])
    expected = []
    for step, factor in enumerate([1 / 2, 1, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6], start=1):
        batch = training.examples.batch(training.sampler.step(step)[0])
        rows = [
            row[start : start + n]
            for row, start, n in zip(batch.cells("input_ids"), batch.start, batch.length, strict=True)
        ]
        labels = torch.nn.utils.rnn.pad_sequence([torch.tensor(row).long() for row in rows], True, -100)
        loss = model(labels.clamp(min=0), attention_mask=labels >= 0, labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3) > 0.3
        for group in optimizer.param_groups:
            group["lr"] = 0.02 * factor
        optimizer.step()
        expected.append(loss.item())
    training.run()
    assert [line["loss"] for line in read_json_lines(training.paths.history)] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("task", "more"),
    [*((task, AUGMENTED if "speech" in task else {}) for task in TASKS), ("speech_seq2seq", {"lora": {"rank": 2}})],
)
def test_a_killed_run_resumes_to_the_same_bits(project, messages, task, more):
    prepared = project.prepare(
        experiment(task, train={"steps": 12, "eval_steps": 4, "save_steps": 4, "dropout": 0.1} | more)
    )
    whole = prepared.train("whole")
    with pytest.raises(Killed):
        interrupt(prepared.training(), 11, kill).run()
    resumed = prepared.train()
    assert "resuming from step 8" in messages.text
    assert (resumed.history, resumed.weights) == (whole.history, whole.weights)
    assert sorted(path.name for path in resumed.paths.checkpoints.glob("step_*")) == ["step_12", "step_8"]


@pytest.mark.parametrize("damage", ["flipped byte", "cut short", "no manifest"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(project, messages, damage):
    prepared = project.prepare(experiment("causal_lm", train={"steps": 8, "eval_steps": 2, "save_steps": 3}))
    whole = prepared.train("whole")
    shutil.copytree("whole", "run")
    [state] = Path("run/checkpoints/step_6/exp_avg").glob("*.distcp")
    content = bytearray(state.read_bytes())
    content[len(content) // 2] ^= damage == "flipped byte"
    state.write_bytes(content[:100] if damage == "cut short" else content)
    if damage == "no manifest":
        state.parent.with_name("manifest.json").unlink()
    resumed = prepared.train()
    assert "step_6 is damaged" in messages.text
    assert "resuming from step 3" in messages.text
    assert (resumed.history, resumed.weights) == (whole.history, whole.weights)


def test_a_signal_saves_the_step_at_hand_and_time_saves_too(project):
    prepared = project.prepare(experiment("causal_lm", train={"steps": 6}))
    training = prepared.training()
    with pytest.raises(UserError, match="Stopped by a signal at step 3"):
        interrupt(training, 3, lambda: setattr(training.ranks, "asked_to_stop", True)).run()
    assert [path.name for path in training.paths.checkpoints.iterdir()] == ["step_3"]
    resumed = prepared.but(save_minutes=1e-9, keep_checkpoints=3).train()
    assert sorted(path.name for path in resumed.paths.checkpoints.glob("step_*")) == ["step_4", "step_5", "step_6"]
    assert resumed.weights == prepared.train("whole").weights


def test_the_best_weights_are_kept_and_patience_ends_the_run(project):
    recipe = {
        "steps": 200,
        "eval_steps": 5,
        "patience": 2,
        "learning_rate": 0.05,
        "schedule": "constant",
        "warmup_share": 0,
    }
    prepared = project.prepare(experiment("causal_lm", dataset_size=6, train=recipe))
    trained = prepared.train()
    scores = {line["step"]: line["validation_perplexity"] for line in trained.history if "validation_loss" in line}
    best = min(scores, key=scores.get)
    assert (trained.outcome["best_step"], trained.outcome["steps"], trained.outcome["stopped_early"]) == (
        best,
        best + 10,
        True,
    )
    assert trained.weights == prepared.but(steps=best).train("short").weights


def test_a_loss_that_is_not_finite_stops_the_run_names_the_step_and_stays_in_the_history(project):
    training = project.prepare(experiment("causal_lm", train={"save_steps": 1})).training()
    with pytest.raises(UserError, match="loss is nan at step 3"):
        interrupt(training, 3, lambda: next(training.task.model.parameters()).data.fill_(math.nan)).run()
    assert math.isnan(read_json_lines(training.paths.history)[-1]["loss"])
    assert not (training.paths.checkpoints / "step_3").exists()


@pytest.mark.parametrize("room", [2, 0])
def test_running_out_of_memory_lowers_the_budget_and_carries_on(project, room):
    prepared = project.prepare(experiment("causal_lm", train={"dropout": 0}))
    training = prepared.training()

    def cramped(task, given):
        if len(given[0]["input_ids"]) > room:
            raise torch.OutOfMemoryError

    training.task.register_forward_pre_hook(cramped)
    if not room:
        with pytest.raises(UserError, match="One example alone does not fit"):
            training.run()
        return
    training.run()
    losses = [line["loss"] for line in read_json_lines(training.paths.history)]
    assert losses == pytest.approx(prepared.train("roomy").losses, abs=1e-5)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_fp32(project, task, precision):
    prepared = project.prepare(experiment(task, train={"dropout": 0, "steps": 12, "learning_rate": 5e-3}))
    half, full = prepared.but(precision=precision).train(), prepared.train("full")
    untrained = prepared.but(learning_rate=1e-12).train("untrained")
    # Against what training changes. fp16 may skip its first steps, until its scale has come down.
    error, learnt = (np.abs(np.subtract(run.losses, full.losses)).sum() for run in (half, untrained))
    assert error < 0.3 * learnt
    assert half.losses != full.losses
    assert {value.dtype for value in load_file(half.paths.model / "model.safetensors").values()} == {torch.float32}


@pytest.mark.parametrize("task", TASKS)
def test_adapters_are_merged_into_a_plain_model_that_scores_as_it_validated(project, task):
    settings = experiment(task, train={"lora": None})
    if "speech" not in task:
        model = project.prepare(settings, "base").train("base").paths.model
        settings |= {"model": {"pretrained": str(model)}, "tokenizer": {}}
    prepared = project.prepare(settings).but(lora={"rank": 2}, learning_rate=0.01, dropout=0)
    trained = prepared.train()
    before = load_file(Path(prepared.experiment.model.pretrained, "model.safetensors"))
    after = load_file(trained.paths.model / "model.safetensors")
    changed = [name for name in before if not torch.equal(before[name].float(), after[name])]
    assert not [name for name in after if "lora" in name]
    assert changed
    assert all(name.startswith("lm_head") or after[name].ndim == 2 for name in changed)
    merged = prepared.task(weights=trained.paths.model)
    with torch.no_grad():
        records = merged.score(prepared.batch(merged, "validation"), prepared.experiment.evaluate)
    loss = sum(row["loss"] for row in records) / sum(row["targets"] for row in records)
    assert loss == pytest.approx(trained.outcome["validation"]["loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("task", "freeze", "frozen"),
    [("speech_seq2seq", "encoder", "model.encoder."), ("speech_ctc", "features", "wav2vec2.feature_extractor.")],
)
def test_what_is_frozen_stays_as_it_was(project, task, freeze, frozen):
    prepared = project.prepare(experiment(task, train={"freeze": freeze, "dropout": 0}))
    before = load_file(Path(prepared.experiment.model.pretrained, "model.safetensors"))
    after = load_file(prepared.train().paths.model / "model.safetensors")
    same = {name for name in before if torch.equal(before[name].float(), after[name])}
    assert {name for name in same if before[name].ndim > 1} == {
        n for n in before if n.startswith(frozen) and before[n].ndim > 1
    }


def test_a_sample_smaller_than_a_batch_trains_and_a_long_warm_up_is_pointed_out(project, messages):
    recipe = {"epochs": 2, "batch_size": 64, "warmup_steps": 500}
    settings = experiment("causal_lm", model={"max_length": 32}, dataset_size=30, percent_sample=0.1, train=recipe)
    trained = project.prepare(settings).train()
    assert [line["examples"] for line in trained.history] == [3, 6]
    assert "training on 3 of 30 rows" in messages.text
    assert "warm-up (500 steps) is longer than the run" in messages.text


def test_each_epoch_holds_each_example_once_in_an_order_of_its_own():
    order = BatchSampler(50, TrainConfig(epochs=2.5, batch_size=16, learning_rate=1), seed=3)
    steps = [order.step(step) for step in range(1, order.steps + 1)]
    indices, epochs = (np.concatenate(part) for part in zip(*steps, strict=True))
    assert [len(step[0]) for step in steps] == [16] * 7 + [13]
    assert sorted(indices[epochs == 0]) == sorted(indices[epochs == 1]) == list(range(50))
    assert indices[epochs == 0].tolist() != indices[epochs == 1].tolist()
    other = BatchSampler(50, TrainConfig(steps=9, batch_size=5, learning_rate=1), seed=3)
    assert other.step(2)[0].tolist() == indices[5:10].tolist()


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("linear", [0.5, 1, 1, 2 / 3, 1 / 3]), ("cosine", [0.5, 1, 1, 0.75, 0.25]), ("constant", [0.5, 1, 1, 1, 1])],
)
def test_schedules(schedule, rates):
    recipe = TrainConfig(steps=5, batch_size=1, learning_rate=1, schedule=schedule, warmup_share=0.4)
    assert [Schedule(recipe, 5, Progress()).learning_rate(step) for step in range(1, 6)] == pytest.approx(rates)


def test_micro_batches_cover_a_step_within_their_capacity_and_waste_little():
    random = np.random.default_rng(0)
    for _ in range(100):
        lengths = np.sort(random.integers(1, 130, random.integers(1, 200)))[::-1]
        spans = cut(lengths, lambda length: 1000 // length, pass_cost=50)
        assert [index for start, end in spans for index in range(start, end)] == list(range(len(lengths)))
        assert all((end - start) * lengths[start] <= 1000 for start, end in spans)
        assert all((lengths[start] - lengths[start:end]).sum() <= 50 for start, end in spans)


def test_muon_follows_torchs_own():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in [(8, 24), (8, 24), (24, 8)]]
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    optimizers = Muon(ours, 0.1, 0.2, torch.float32), torch.optim.Muon(theirs, 0.1, 0.2, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn(one.shape)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for one, other, first in zip(ours, theirs, start, strict=True):
        assert (one - other).norm() < 0.03 * (other - first).norm()  # torch's works in bf16


@pytest.mark.parametrize(("optimizer", "orthogonal"), [("muon", True), ("adamw", False)])
def test_muon_gives_a_blocks_matrix_an_update_with_level_singular_values(project, optimizer, orthogonal):
    train = {"optimizer": optimizer, "weight_decay": 0, "dropout": 0, "batch_size": 64}
    trainer = project.prepare(experiment("causal_lm", train=train)).training()
    weight = trainer.task.model.transformer.h[0].mlp.c_fc.weight
    before = weight.detach().clone()
    trainer.train_step()
    values = torch.linalg.svdvals(weight.detach() - before)[:8]
    assert bool(values.max() / values.min() < 1.6) == orthogonal


@pytest.mark.parametrize("task", ["speech_ctc", "speech_seq2seq"])
@pytest.mark.parametrize("augmentation", AUGMENTED)
def test_augmentation_changes_what_is_trained_on_and_not_what_is_validated(project, task, augmentation):
    model = {"config": {"mask_time_prob": 0.3}}
    plain = project.prepare(experiment(task, model=model, train={"dropout": 0, "learning_rate": 1e-12}))
    augmented, expected = plain.but(**{augmentation: True}).train(), plain.train("plain")
    assert all(abs(one - other) > 1e-5 for one, other in zip(augmented.losses, expected.losses, strict=True))
    assert augmented.outcome["validation"] == pytest.approx(expected.outcome["validation"], rel=1e-6)


@pytest.mark.parametrize("task", TASKS)
def test_micro_batch_size_limits_a_pass_and_activation_checkpointing_what_it_keeps(project, task):
    prepared = project.prepare(experiment(task, train={"dropout": 0}))

    def passes_and_kept_values(**train):
        trainer, passes, kept = prepared.but(**train).training(), [], []
        trainer.task.register_forward_hook(lambda *_: passes.append(1))

        def keep(value):
            kept.append(value.numel() * value.requires_grad)
            return value

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda value: value):
            trainer.train_step()
        return len(passes), sum(kept)

    passes, kept = passes_and_kept_values()
    assert passes < passes_and_kept_values(micro_batch_size=1)[0] == 6
    assert passes_and_kept_values(activation_checkpointing=True)[1] < 0.9 * kept


@pytest.mark.parametrize(
    "rename", [lambda name: f"_orig_mod.{name}", lambda name: name.replace("h.1.ln_1.bias", "wte.weight")]
)
def test_a_checkpoint_with_other_or_fewer_weights_is_refused(project, rename):
    prepared = project.prepare(experiment("causal_lm", train={"save_steps": 2}))
    trainer = prepared.training()
    trainer.run()
    weights = {rename(name): value for name, value in trainer.task.trained_weights().items()}
    trainer.checkpoints.save(4, weights, trainer.stepper.optimizers, {})
    with pytest.raises(UserError, match="checkpoint does not fit the model"):
        prepared.training()


def test_the_next_step_is_collated_in_another_thread_while_this_one_runs(project):
    trainer, collated = project.prepare(experiment("causal_lm")).training(), threading.Event()
    collate, waits = trainer.task.collate, []

    def collating(batch, training):
        if threading.current_thread() is not threading.main_thread():
            collated.set()
        return collate(batch, training)

    trainer.task.collate = collating
    interrupt(trainer, 1, lambda: waits.append(collated.wait(60))).train_step()
    assert waits == [True]


def test_prompts_are_tried_at_each_validation(project):
    settings = experiment("causal_lm", train={"eval_steps": 2}, evaluate={"prompts": ["3 4"]})
    tried = {line["step"]: line["prompts"] for line in project.prepare(settings).train().history if "prompts" in line}
    assert list(tried) == [2, 4]
    assert all(prompt["outputs"][0].startswith("3 4 ") for [prompt] in tried.values())


def test_scoring_is_in_the_precision_that_evaluate_names(project):
    prepared = project.prepare(experiment("causal_lm"))
    model = prepared.train().paths.model
    half = project.prepare(experiment("causal_lm", evaluate={"precision": "bf16"}))
    losses = [[record["loss"] for record in case.score(model)] for case in (prepared, half)]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.01)


def test_adapters_have_the_rank_and_scale_that_are_asked_for(project):
    lora = {"rank": 2, "alpha": 6, "modules": ["fc1"]}
    model = project.prepare(experiment("speech_seq2seq", train={"lora": lora})).training().task.model
    adapted = {name: layer for name, layer in model.named_modules() if hasattr(layer, "lora_A")}
    assert [name.rsplit(".", 1)[1] for name in adapted] == ["fc1", "fc1"]
    assert {(layer.r["default"], layer.scaling["default"]) for layer in adapted.values()} == {(2, 3)}
