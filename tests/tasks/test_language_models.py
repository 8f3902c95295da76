import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

from snaketune.config.train import Decoding
from snaketune.utils.errors import UserError
from tests.project import loss_of
from tests.tiny import experiment

TEXT_GPT2 = {"data": {"source": "materials/sentences.txt"}, "model": {"config": {"vocab_size": 280}}}


def perplexity(records):
    return math.exp(sum(row["loss"] for row in records) / sum(row["targets"] for row in records))


def saved(task):
    task.save(Path("model"))
    return Path("model")


def with_test_rows(task, columns, **sections):
    pq.write_table(pa.table(columns), "test.parquet")
    source = {"train": "materials/games.parquet", "test": "test.parquet"}
    return experiment(task, data={"source": source, "test_size": "all"}, **sections)


@pytest.mark.parametrize(("name", "vocabulary"), [("causal_lm", 64), ("masked_lm", 280)])
def test_a_uniform_model_scores_its_vocabulary_size(project, name, vocabulary):
    prepared = project.prepare(experiment(name))
    task = prepared.task()
    for parameter in task.model.parameters():
        parameter.data.zero_()
    loss, targets = loss_of(task, prepared.batch(task))
    assert math.exp(loss.item() / targets) == pytest.approx(vocabulary, rel=1e-5)
    assert perplexity(prepared.score(saved(task))) == pytest.approx(vocabulary, rel=1e-5)


def test_causal_windows_score_as_plain_transformers_does_one_by_one(project):
    rows = [[0] * 5, list(range(40)), list(range(17)), [63, 0]]
    prepared = project.prepare(with_test_rows("causal_lm", {"input_ids": rows}))
    records = prepared.score(saved(prepared.task()))
    model = AutoModelForCausalLM.from_pretrained("model")
    windows = [torch.tensor([row[start : start + 16]]) for row in rows for start in range(0, len(row), 16)]
    expected = [model(ids, labels=ids).loss.item() * (ids.shape[1] - 1) for ids in windows if ids.shape[1] > 1]
    assert sum(row["targets"] for row in records) == 4 + (15 + 15 + 7) + 15 + 1
    assert sorted(row["loss"] for row in records) == pytest.approx(sorted(expected), rel=1e-5)
    assert model.config.eos_token_id is None


@pytest.mark.parametrize("stride", [1, 5, 15])
def test_a_stride_scores_each_token_once_with_all_the_context_that_fits(project, stride):
    row = list(range(41))
    prepared = project.prepare(with_test_rows("causal_lm", {"input_ids": [row]}, evaluate={"stride": stride}))
    records = prepared.score(saved(prepared.task()))
    model = AutoModelForCausalLM.from_pretrained("model")
    expected = 0
    for position in range(1, len(row)):
        start = max(0, math.ceil((position - 15) / stride) * stride)
        expected -= model(torch.tensor([row[start:position]])).logits[0, -1].log_softmax(-1)[row[position]].item()
    assert sum(record["targets"] for record in records) == 40
    assert sum(record["loss"] for record in records) == pytest.approx(expected, rel=1e-5)


def test_given_labels_and_attention_masks_are_honoured(project):
    columns = {
        "input_ids": [[5, 6, 7, 8, 0, 0]],
        "attention_mask": [[1, 1, 1, 1, 0, 0]],
        "labels": [[-100, -100, 7, 9, 0, 0]],
    }
    prepared = project.prepare(with_test_rows("causal_lm", columns))
    [record] = prepared.score(saved(prepared.task()))
    model = AutoModelForCausalLM.from_pretrained("model")
    expected = model(torch.tensor([[5, 6, 7, 8]]), labels=torch.tensor([[-100, -100, 7, 9]])).loss.item()
    assert (record["targets"], record["loss"]) == (2, pytest.approx(2 * expected, rel=1e-5))


def test_an_id_out_of_range_is_named_with_its_row(project):
    with pytest.raises(UserError, match=r"Row test\.parquet\S* holds the id 64"):
        project.prepare(with_test_rows("causal_lm", {"input_ids": [[1, 2], [3, 64]]}))


def test_a_text_row_is_scored_from_its_first_byte_to_its_end_token(project):
    text = "Bär fuß 日本 😀"
    Path("test.txt").write_text(text + "\n", encoding="utf-8")
    source = {"train": "materials/sentences.txt", "test": "test.txt"}
    model = {"config": {"vocab_size": 280}, "max_length": 64}
    prepared = project.prepare(experiment("causal_lm", data={"source": source}, model=model))
    [record] = prepared.score(saved(prepared.task()))
    tokens = AutoTokenizer.from_pretrained("model")(text, add_special_tokens=False)["input_ids"]
    assert (record["targets"], record["bytes"]) == (len(tokens) + 1, len(text.encode()))


@pytest.mark.parametrize("architecture", ["roberta", "xlm-roberta", "camembert", "bert", "electra"])
def test_masked_loss_and_gradient_equal_those_of_the_padded_model_with_its_full_head(project, architecture):
    model = {"architecture": architecture, "config": {"num_hidden_layers": 2, "initializer_range": 0.3}}
    prepared = project.prepare(experiment("masked_lm", model=model, train={"dropout": 0}))
    task = prepared.task()
    assert task.skips_padding == (architecture != "electra")
    batch = prepared.batch(task, count=12)
    loss, targets = loss_of(task, batch)
    (loss / targets).backward()
    plain = AutoModelForMaskedLM.from_pretrained(saved(task))
    inputs, attention, labels = map(torch.tensor, task.masked(batch, 0.15))
    assert not attention.all()
    expected = plain(inputs, attention_mask=attention, labels=labels).loss
    expected.backward()
    assert loss.item() / targets == pytest.approx(expected.item(), rel=1e-5)
    for ours, theirs in zip(task.model.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-6, rtol=1e-4)


def test_masks_follow_berts_shares_spare_special_tokens_and_change_by_epoch(project):
    prepared = project.prepare(experiment("masked_lm"))
    task = prepared.task()
    batch = prepared.batch(task)
    draws = [
        task.masked(batch.batch(np.arange(len(batch)), epochs=np.full(len(batch), epoch)), 0.15) for epoch in range(40)
    ]
    inputs, attention, labels = (np.stack(part) for part in zip(*draws, strict=True))
    chosen = labels != -100
    assert chosen.sum() / (40 * batch.length.sum()) == pytest.approx(0.15, abs=0.005)
    assert (inputs[chosen] == task.processor.mask_token_id).mean() == pytest.approx(0.8, abs=0.02)
    assert (inputs[chosen] == labels[chosen]).mean() == pytest.approx(0.1, abs=0.015)
    assert not np.isin(labels, task.processor.all_special_ids).any()
    assert not chosen[~attention].any()
    assert (chosen[0] != chosen[1]).any()


def test_the_mask_share_holds_in_training_and_validation_always_masks_15_percent(project):
    prepared = project.prepare(experiment("masked_lm", train={"mask_share": 0.5}))
    task = prepared.task()
    batch = prepared.batch(task)
    shares = [loss_of(task, batch, training)[1] / batch.length.sum() for training in (True, False)]
    assert shares == pytest.approx([0.5, 0.15], abs=0.04)


def test_the_masked_score_is_the_same_at_any_batch_size(project):
    prepared = project.prepare(experiment("masked_lm"))
    model = saved(prepared.task())
    together, alone = prepared.score(model), prepared.but(micro_batch_size=1).score(model)
    assert [row["targets"] for row in alone] == [row["targets"] for row in together]
    assert perplexity(alone) == pytest.approx(perplexity(together), rel=1e-6)


def test_steps_without_a_masked_token_are_not_nan(project):
    trained = project.prepare(experiment("masked_lm", train={"mask_share": 1e-9})).train()
    assert trained.losses == [0, 0, 0, 0]
    assert math.isfinite(trained.outcome["validation"]["perplexity"])


def test_a_corpus_that_comes_masked_keeps_its_masks(project):
    columns = {"input_ids": [[5, 0, 7, 8], [9, 8, 7, 6]], "labels": [[-100, 6, -100, -100], [-100, -100, 7, -100]]}
    prepared = project.prepare(with_test_rows("masked_lm", columns, tokenizer={"vocab_size": None}))
    task = prepared.task()
    inputs, _, labels = task.masked(prepared.batch(task, "test"), 1.0)
    assert sorted(zip(inputs.tolist(), labels.tolist(), strict=True)) == list(zip(*columns.values(), strict=True))


def test_roberta_has_positions_for_a_full_window_and_loses_no_token(project):
    prepared = project.prepare(experiment("masked_lm", model={"max_length": 8}))
    task = prepared.task()
    batch = prepared.batch(task)
    assert task.model.config.max_position_embeddings == 8 + 1 + 1
    assert len(task.processor) == 280
    assert batch.length.max() == 6
    assert batch.length.sum() == batch.store.column("length").sum()
    assert math.isfinite(loss_of(task, batch)[0].item())


def test_the_tokenizer_learns_nothing_from_held_out_text(project):
    Path("test.txt").write_text("".join(f"zzzz zzzz zzzz zzzz {index}\n" for index in range(300)))
    source = {"train": "materials/sentences.txt", "test": "test.txt"}
    prepared = project.prepare(experiment("masked_lm", data={"source": source}))
    assert not [token for token in prepared.task().processor.get_vocab() if "zz" in token]


@pytest.mark.parametrize(("name", "sections"), [("causal_lm", TEXT_GPT2), ("causal_lm", {}), ("masked_lm", {})])
def test_a_trained_model_serves_as_a_pretrained_one(project, name, sections):
    first = project.prepare(experiment(name, **sections))
    model = first.train().paths.model
    settings = experiment(name, **sections) | {"model": {"pretrained": str(model)}, "tokenizer": {}}
    second = project.prepare(settings, name="again")
    assert perplexity(second.score()) == pytest.approx(perplexity(first.score(model)), rel=1e-6)
    assert second.train("again").outcome["validation"]["loss"] < first.train().outcome["validation"]["loss"]


def test_another_causal_architecture_trains_by_the_same_path(project):
    config = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
    trained = project.prepare(experiment("causal_lm", model={"architecture": "llama", "config": config})).train()
    assert trained.losses[0] == pytest.approx(math.log(64), abs=0.1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"config": {"n_layers": 2}}, "n_layers is not a setting of gpt2. Did you mean n_layer"),
        ({"architecture": "gtp2"}, "no gtp2 for causal_lm. Did you mean gpt2"),
        ({"config": {"n_positions": 8}}, "max_length is 16, but the model has room for 8"),
    ],
)
def test_a_faulty_model_is_refused_before_training(project, model, message):
    with pytest.raises(UserError, match=message):
        project.prepare(experiment("causal_lm", model=model))


def test_a_stride_that_would_skip_text_is_refused(project):
    prepared = project.prepare(experiment("causal_lm"))
    task = prepared.task()
    with pytest.raises(UserError, match="would skip text"):
        task.score(prepared.batch(task), Decoding(stride=17))
