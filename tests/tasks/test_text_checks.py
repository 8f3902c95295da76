"""Does the encoding hold the text, and is the model what the task needs?"""

import json
import math
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from snaketune.store.problems import FILE, read_warnings
from snaketune.store.rows import Rows
from snaketune.tasks.text import prepare
from snaketune.utils.errors import UserError
from tests.tiny import WORDS, experiment

SPECIALS = ["<pad>", "<s>", "</s>", "<unk>", "<mask>", "<turn>"]
PAD, START, END = range(3)
TOKENS = [*SPECIALS, *WORDS, "\n"]
SHAPE = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
SENTENCES = [" ".join(random.Random(seed).choices(WORDS, k=3 + seed % 4)) for seed in range(8)]
ROWS = [[START, *map(TOKENS.index, sentence.split()), END] for sentence in SENTENCES]


def checkpoint(kind="llama", template="<s> $A", added=(), normalizer=None, tokens=TOKENS):
    backend = Tokenizer(models.WordLevel({token: id_ for id_, token in enumerate(tokens)}, "<unk>"))
    backend.pre_tokenizer, backend.normalizer = pre_tokenizers.Split(" ", "removed"), normalizer
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", START), ("</s>", END)])
    names = dict(zip(["pad_token", "bos_token", "eos_token", "unk_token", "mask_token"], SPECIALS, strict=False))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, extra_special_tokens=["<turn>"], **names)
    tokenizer.add_tokens(list(added))
    tokenizer.save_pretrained("checkpoint")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokens), initializer_range=0.3, **SHAPE)
    auto_class = transformers.AutoModelForMaskedLM if kind == "bert" else transformers.AutoModelForCausalLM
    auto_class.from_config(config).save_pretrained("checkpoint")


def baseline(project, rows, task="causal_lm", name="tiny", **sections):
    """`rows` are texts or records."""
    records = [{"text": row} if isinstance(row, str) else row for row in rows]
    Path(f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    settings = {"task": task, "data": {"source": {"test": f"{name}.jsonl"}}, "percent_sample": 0}
    return project.prepare(settings | {"model": {"pretrained": "checkpoint", "max_length": 12}} | sections, name)


def encoded(prepared, column="input_ids"):
    rows = Rows(prepared.paths.rows("test"))
    return rows.take(range(len(rows)), [column])[column].to_pylist()


def warnings(prepared):
    folders = (prepared.paths.corpus, prepared.paths.tokenizer)
    return " ".join(doubt.message for folder in folders for doubt in read_warnings(folder / FILE))


def totals(prepared):
    records = prepared.score()
    return [sum(record[name] or 0 for record in records) for name in ("loss", "targets", "bytes")]


def new_weights(task, architecture, **entries):
    settings = experiment(task, data={"source": "materials/games.parquet"})
    return settings | {"model": {"architecture": architecture, "config": SHAPE | entries, "max_length": 16}}


@pytest.mark.parametrize("architecture", ["electra", "roberta"])
def test_an_encoder_is_refused_as_a_causal_model_until_it_is_one(project, architecture):
    with pytest.raises(UserError, match=r"not causal.*is_decoder: true"):
        project.prepare(new_weights("causal_lm", architecture))
    losses = project.prepare(new_weights("causal_lm", architecture, is_decoder=True)).train().losses
    assert losses[0] == pytest.approx(math.log(64), abs=0.1)


def test_an_encoder_too_large_to_try_early_is_refused_before_its_first_step(project, monkeypatch):
    monkeypatch.setattr("snaketune.tasks.model_checks._FEW_PARAMETERS", 0)
    with pytest.raises(UserError, match="not causal"):
        project.prepare(new_weights("causal_lm", "bert"))
    monkeypatch.setattr("snaketune.tasks.model_checks._MOST_PARAMETERS", 0)
    prepared = project.prepare(new_weights("causal_lm", "bert"))
    with pytest.raises(UserError, match="not causal"):
        prepared.train()


def test_a_decoder_is_refused_as_a_masked_model(project):
    with pytest.raises(UserError, match="does not see the tokens after a mask"):
        project.prepare(new_weights("masked_lm", "bert", is_decoder=True))


def test_a_model_that_cannot_be_built_is_refused_with_the_tokenizer(project):
    with pytest.raises(UserError, match=r"Check model\.config.*divisible"):
        project.prepare(experiment("causal_lm", model={"config": {"n_head": 3}}))


@pytest.mark.parametrize("form", ["{}</s>", "<s>{}", "<s> {} </s>"])
def test_special_tokens_occur_once(project, form):
    checkpoint()
    prepared = baseline(project, map(form.format, SENTENCES))
    assert (encoded(prepared), warnings(prepared)) == (ROWS, "")
    if " " not in form:
        assert totals(prepared) == totals(baseline(project, SENTENCES, name="plain"))


def test_a_row_from_a_chat_template_gets_only_the_start_that_the_model_needs(project):
    turn, word, line_break = TOKENS.index("<turn>"), TOKENS.index("igel"), TOKENS.index("\n")
    checkpoint(template="$A")
    assert encoded(baseline(project, ["<turn>igel<turn>\n"])) == [[turn, word, turn, line_break]]
    checkpoint()
    assert encoded(baseline(project, ["<turn>igel<turn>\n"], name="bos")) == [[START, turn, word, turn, line_break]]
    assert encoded(baseline(project, ["igel <unk>"], name="unknown")) == [[START, word, TOKENS.index("<unk>"), END]]


@pytest.mark.parametrize("rows", ["line", "file"])
def test_a_masked_model_gets_its_special_tokens_once_around_each_window(project, rows):
    checkpoint("bert", "<s> $A </s>")
    Path("long.txt").write_text(f"<s> {' '.join(SENTENCES)} </s>")
    prepared = baseline(project, [], "masked_lm", data={"source": {"test": "long.txt"}, "rows": rows})
    task = prepared.task(training=False)
    ids, attention, _ = task.masked(prepared.batch(task, "test"), share=0)
    windows = [row[seen].tolist() for row, seen in zip(ids, attention, strict=True)]
    assert {(window[0], window[-1]) for window in windows} == {(START, END)}
    assert [id_ for window in windows for id_ in window[1:-1]] == [id_ for row in ROWS for id_ in row[1:-1]]


@pytest.mark.parametrize(("rows", "stride"), [("line", None), ("file", None), ("line", 4)])
def test_each_window_starts_as_the_model_expects_and_each_token_is_scored_once(project, rows, stride):
    checkpoint()
    Path("long.txt").write_text(" ".join(SENTENCES))
    data = {"source": {"test": "long.txt"}, "rows": rows}
    loss, targets, _ = totals(baseline(project, [], data=data, evaluate={"stride": stride}))
    model = transformers.AutoModelForCausalLM.from_pretrained("checkpoint")
    ids, step = [id_ for row in ROWS for id_ in row[1:-1]] + [END] * (rows == "line"), stride or 11
    expected = 0
    for position, id_ in enumerate(ids):
        context = ids[max(0, math.ceil((position - 10) / step) * step) : position]
        expected -= model(torch.tensor([[START, *context]])).logits[0, -1].log_softmax(-1)[id_].item()
    assert (loss, targets) == (pytest.approx(expected, rel=1e-5), len(ids))


def test_only_rows_of_several_windows_get_new_digests_from_a_start_token(project):
    rows, digests, tokenizers = [SENTENCES[0], " ".join(SENTENCES)], [], []
    for name, template in (("without", "$A"), ("with", "<s> $A")):
        checkpoint(template=template)
        prepared = baseline(project, rows, name=name)
        digests.append(encoded(prepared, "digest"))
        tokenizers.append((prepared.paths.tokenizer / "snaketune.json").read_bytes())
    assert [old == new for old, new in zip(*digests, strict=True)] == [True, False]
    assert tokenizers[0] == tokenizers[1]


def test_clean_text_and_clean_ids_get_no_warning(project):
    checkpoint()
    padded = [{"input_ids": [*row, END, END], "labels": [*row, -100, -100]} for row in ROWS]
    masked = [{"input_ids": [PAD, PAD, *row], "attention_mask": [0, 0] + [1] * len(row)} for row in ROWS]
    for name, rows in {"text": [f"{text} <unk>" for text in SENTENCES], "padded": padded, "masked": masked}.items():
        assert not warnings(baseline(project, rows, name=name))
    assert not warnings(project.prepare(experiment("causal_lm")))


@pytest.mark.parametrize(
    ("change", "problem", "check"),
    [
        (lambda row: {"input_ids": row + [END] * (10 - len(row))}, "also the token that starts or ends", "padding"),
        (lambda row: {"input_ids": [*row, 14, 14], "labels": [*row, 14, 14]}, "end in a run of the id 14", "padding"),
        (lambda row: {"input_ids": [START, *row]}, "begin with a run of the id 1", "padding"),
        (lambda row: {"input_ids": row, "labels": [-100, *row[:-1]]}, "labels differ from the ids", "given_ids"),
        (lambda row: {"input_ids": [*row, 3, END, 3]}, "of the ids are <unk>", "tokenizer"),
    ],
)
def test_given_ids_that_would_be_misread_stop_the_run(project, change, problem, check):
    checkpoint()
    with pytest.raises(UserError, match=rf"(?s){problem}.*skip_checks: \[{check}\]"):
        baseline(project, map(change, ROWS))
    data = {"source": {"test": "tiny.jsonl"}, "skip_checks": check}
    assert encoded(baseline(project, map(change, ROWS), data=data)) == [change(row)["input_ids"] for row in ROWS]


@pytest.mark.parametrize("pad", [lambda row, pads: row + pads, lambda row, pads: pads + row])
def test_padding_without_a_mask_is_removed(project, pad):
    checkpoint()
    prepared = baseline(project, [{"input_ids": pad(row, [PAD] * (8 - len(row)))} for row in ROWS])
    assert (encoded(prepared), warnings(prepared)) == (ROWS, "")


def test_given_ids_without_their_start_stop_the_run(project):
    checkpoint()
    with pytest.raises(UserError, match=r"(?s)do not begin with <s>.*skip_checks: \[given_ids\]"):
        baseline(project, [{"input_ids": row[1:]} for row in ROWS])


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("position_ids", lambda rows: [position for row in rows for position in range(len(row))]),
        ("attention_mask", lambda rows: [number for number, row in enumerate(rows, 1) for _ in row]),
        ("seq_lengths", lambda rows: list(map(len, rows))),
    ],
)
def test_boundaries_in_packed_rows_that_go_unused_stop_the_run(project, name, marks):
    checkpoint()
    long = [START, *[6, 7, 8] * 200, END]
    packed = [{"input_ids": long + row, name: marks([long, row])} for row in ROWS]
    with pytest.raises(UserError, match=f"marks in {name} are not used"):
        baseline(project, packed)
    pq.write_table(pa.Table.from_pylist(packed), "packed.parquet")
    with pytest.raises(UserError, match=name):
        baseline(project, [], name="parquet", data={"source": {"test": "packed.parquet"}})
    assert not warnings(baseline(project, [{"input_ids": row, name: marks([row])} for row in ROWS], name="apart"))


def test_shifted_labels_score_as_aligned_ones(project):
    checkpoint()
    aligned = baseline(project, [{"input_ids": row, "labels": [-100, -100, *row[2:]]} for row in ROWS], name="aligned")
    shifted = baseline(project, [{"input_ids": row, "labels": [-100, *row[2:], row[0]]} for row in ROWS])
    assert totals(shifted) == totals(aligned)
    assert "already shifted" in warnings(shifted)


def test_shifted_labels_do_not_pass_for_masks(project):
    checkpoint("bert", "<s> $A </s>")
    rows = [{"input_ids": row, "labels": [*row[1:], PAD]} for row in ROWS]
    with pytest.raises(UserError, match="takes each of them for a masked token"):
        baseline(project, rows, "masked_lm")
    without_labels = {"source": {"test": "tiny.jsonl"}, "columns": {"labels": ""}}
    assert not warnings(baseline(project, rows, "masked_lm", data=without_labels))


def test_given_ids_that_a_masked_model_cuts_into_windows_stop_the_run(project):
    checkpoint("bert", "<s> $A </s>")
    rows = [{"input_ids": [*row[:-1], *row[1:-1] * 3, END]} for row in ROWS]
    with pytest.raises(UserError, match="only the first begins with <s>"):
        baseline(project, rows, "masked_lm")


def test_text_that_becomes_unknown_stops_the_run_with_the_share(project):
    checkpoint("bert", "<s> $A </s>")
    rows = [f"სახლი წყალი {word} მზე" for word in WORDS]
    with pytest.raises(UserError, match="75% of the tokens are <unk>"):
        baseline(project, rows, "masked_lm")


def test_text_that_a_normalizer_strips_stops_the_run(project):
    stripping = normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents()])
    checkpoint(normalizer=stripping, tokens=[*SPECIALS, "ba", "ca"])
    with pytest.raises(UserError, match="50% of the characters do not come back"):
        baseline(project, ["bà cá", "bá cà"])


def test_a_token_without_an_embedding_is_refused_only_where_it_is_used(project):
    checkpoint(added=["[heading]"])
    assert totals(baseline(project, SENTENCES))[1] == sum(map(len, ROWS)) - len(ROWS)
    rows = [" ".join(random.Random(seed).choices(WORDS, k=9)) for seed in range(1200)]
    with pytest.raises(UserError, match=r"Row late.jsonl:1200 holds the token \[heading\] \(id 15\)"):
        baseline(project, [*rows[:-1], "[heading] igel"], name="late")


def test_a_genome_is_learnt_in_pieces_and_other_text_whole(project):
    generator = np.random.default_rng(0)
    genomes = ["".join(generator.choice(list("ACGU"), 6_000)) for _ in range(14)]
    prose = "天气很好，我们出去。" * 1_000
    pieces = prepare._without_long_words([prose, f"> one {genomes[0]} end"])
    assert (pieces[0], "".join(pieces[1:])) == (prose, f"> one {genomes[0]} end")
    assert max(map(len, pieces[1:])) < 300

    Path("genomes.txt").write_text("\n".join(genomes))
    settings = experiment("causal_lm", data={"source": "genomes.txt"}, model={"config": {"vocab_size": 280}})
    prepared = project.prepare(settings)
    tokenizer = prepare.saved_tokenizer(prepared.paths.tokenizer)
    assert {tokenizer.decode(ids) for ids in encoded(prepared)} <= set(genomes)
    assert max(map(len, encoded(prepared))) < 3_500
