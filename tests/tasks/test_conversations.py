"""Which tokens of a conversation are targets, and the scores that follow from them."""

import csv
import json
import math
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from snaketune.config.experiment import Experiment
from snaketune.data.prepare.audit import audit
from snaketune.evaluation.likelihood import score_likelihood
from snaketune.store.problems import FILE, read_warnings
from snaketune.tasks import check_decoding, load_encoder
from snaketune.tasks.text.causal_lm import chat
from snaketune.utils.errors import UserError
from snaketune.workflow.params import AuditParams
from tests.chat import TEMPLATES, build_checkpoint, chat_experiment, conversations, messages, write_rows
from tests.stand_in_gpu import StandInGpu

TWO_TURNS = messages("sky", "blue", "snow", "white too")
MARKED = {
    "llama": [
        "<s><|head|>system<|body|>\n\nToday: 26 Jul 2024<|eot|><|head|>user<|body|>\n\nsky<|eot|>"
        "<|head|>assistant<|body|>\n\n«blue<|eot|>»<|head|>user<|body|>\n\nsnow<|eot|>"
        "<|head|>assistant<|body|>\n\n«white too<|eot|>»"
    ],
    "qwen": [
        "<|head|>user\nsky<|eot|>\n<|head|>assistant\n<think>\n\n</think>\n\n«blue<|eot|>»",
        "<|head|>user\nsky<|eot|>\n<|head|>assistant\nblue<|eot|>\n<|head|>user\nsnow<|eot|>\n"
        "<|head|>assistant\n<think>\n\n</think>\n\n«white too<|eot|>»",
    ],
    "gemma": [
        "<s><|head|>user\nsky<|eot|>\n<|head|>model\n«blue<|eot|>»\n"
        "<|head|>user\nsnow<|eot|>\n<|head|>model\n«white too<|eot|>»"
    ],
    "spaced": ["User: sky\nBot:« blue</s>»User: snow\nBot:« white too</s>»"],
    "endless": ["[user]sky;[assistant]«blue</s>»", "[user]sky;[assistant]blue;[user]snow;[assistant]«white too</s>»"],
    "base": ["<s>### User:\nsky\n\n### Assistant:\n«blue</s>»\n\n### User:\nsnow\n\n### Assistant:\n«white too</s>»"],
}
MARKED["qwen without a switch"] = MARKED["qwen"]


def with_test_rows(project, style, test, train=None, **sections):
    source = {
        "train": write_rows("train.jsonl", [{"messages": each} for each in train or conversations()]),
        "test": write_rows("test.jsonl", [each if isinstance(each, dict) else {"messages": each} for each in test]),
    }
    settings = chat_experiment(build_checkpoint(style), source, **sections)
    settings["data"] |= {"test_size": "all", "max_broken_share": 1}
    return project.prepare(settings)


def audit_of(prepared, parts=("test",)):
    audit(AuditParams(experiment=prepared.name, parts=list(parts)))
    return json.loads(prepared.paths.audit.read_text())


def marked(prepared):
    examples = audit_of(prepared)["example"]["examples"]
    return ["".join(f"«{each['text']}»" if each["target"] else each["text"] for each in pieces) for pieces in examples]


def reasons(prepared):
    audit_of(prepared)
    with prepared.paths.rejected.open() as file:
        return {row["id"]: (row["outcome"], row["reason"]) for row in csv.DictReader(file)}


@pytest.mark.parametrize("style", TEMPLATES)
def test_targets_are_the_answers_and_their_end_after_the_ids_that_inference_sends(project, style):
    prepared = with_test_rows(project, style, [TWO_TURNS])
    assert marked(prepared) == MARKED[style]

    tokenizer, encoder = (
        AutoTokenizer.from_pretrained(prepared.paths.tokenizer),
        load_encoder("causal_lm", prepared.paths.tokenizer),
    )
    before_answers = [
        example.ids[:at]
        for example in encoder.examples(TWO_TURNS)
        for at in range(1, len(example.ids))
        if example.labels[at - 1] == -100 != example.labels[at]
    ]
    assert before_answers == [chat.prompt_ids(tokenizer, "sky"), chat.prompt_ids(tokenizer, json.dumps(TWO_TURNS[:3]))]
    assert before_answers[0] == tokenizer.apply_chat_template(TWO_TURNS[:1], add_generation_prompt=True)["input_ids"]


def test_reasoning_is_a_target_and_leaves_the_context_of_later_answers(project):
    prepared = with_test_rows(project, "qwen", [messages("sky", "<think>\nso\n</think>\n\nblue", "snow", "white")])
    assert marked(prepared) == [
        "<|head|>user\nsky<|eot|>\n<|head|>assistant\n«<think>\nso\n</think>\n\nblue<|eot|>»",
        "<|head|>user\nsky<|eot|>\n<|head|>assistant\nblue<|eot|>\n<|head|>user\nsnow<|eot|>\n"
        "<|head|>assistant\n«<think>\n\n</think>\n\nwhite<|eot|>»",
    ]


def test_an_answer_that_would_merge_with_the_header_keeps_its_first_token(project):
    prepared = with_test_rows(project, "base", [messages("sky", "\n\nblue")])
    assert marked(prepared) == ["<s>### User:\nsky\n\n### Assistant:\n«\n\nblue</s>»"]


def test_a_greeting_and_an_answer_of_weight_0_are_only_context(project):
    turns = [{"role": "assistant", "content": "so"}, *TWO_TURNS, {"role": "user", "content": "and"}]
    turns[2] = turns[2] | {"weight": 0}
    [text] = marked(with_test_rows(project, "base", [turns]))
    assert (text.count("«"), text[text.index("«") :]) == (1, "«white too</s>»")


def test_the_day_changes_no_id(project, monkeypatch):
    class NextYear(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2099, 1, 2)

    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", NextYear)
    prepared = with_test_rows(project, "llama", [TWO_TURNS])
    assert "2099" in AutoTokenizer.from_pretrained("checkpoint").apply_chat_template(TWO_TURNS, tokenize=False)
    assert marked(prepared) == MARKED["llama"]


@pytest.mark.parametrize(
    ("style", "row", "reason"),
    [
        ("spaced", messages("sky", "blue", system="so"), "the chat template leaves out a message"),
        ("spaced", {"messages": messages("sky", "blue"), "tools": [{"name": "find"}]}, "the chat template leaves out"),
        ("gemma", messages("sky") + messages("coal", "black"), "the chat template refuses it"),
        ("gemma", messages("sky<|eot|>", "blue"), "a message holds a special token"),
    ],
)
def test_a_conversation_that_the_template_would_garble_is_rejected(project, style, row, reason):
    [(outcome, found)] = reasons(with_test_rows(project, style, [TWO_TURNS, row])).values()
    assert (outcome, found[: len(reason)]) == ("rejected", reason)


def test_a_long_conversation_is_left_out_whole_and_many_get_a_warning(project):
    long = [messages(f"sky {n}", "blue", "and", "white " * 60) for n in range(9)]
    prepared = with_test_rows(project, "gemma", [TWO_TURNS, *long], model={"max_length": 48})
    assert list(reasons(prepared).values()) == [("filtered", "conversation over model.max_length")] * 9
    assert "more than 48 tokens" in read_warnings(prepared.paths.tokenizer / FILE)[0].message
    assert [record["targets"] for record in prepared.score()] == [2 + 3]


def test_a_checkpoint_that_states_no_context_keeps_long_conversations(project):
    chats = [{"messages": messages(f"sky {n}", "white " * 200)} for n in range(20)]
    checkpoint = build_checkpoint("gemma", "bloom", max_position_embeddings=None)
    prepared = project.prepare(chat_experiment(checkpoint, write_rows("long.jsonl", chats)))
    assert [record["targets"] > 200 for record in prepared.score()] == [True] * 7


def test_a_base_model_with_untrained_chat_tokens_is_told_of_the_default_template(project):
    checkpoint = build_checkpoint("gemma")
    Path(checkpoint, "generation_config.json").unlink()
    assert not read_warnings(project.prepare(chat_experiment(checkpoint), "full").paths.tokenizer / FILE)
    with pytest.raises(UserError, match=r"model\.chat_template: default"):
        project.prepare(chat_experiment(checkpoint, train={"lora": {}}))
    settings = chat_experiment(checkpoint, model={"chat_template": "default"}, train={"lora": {}})
    prepared = project.prepare(settings, "plain")
    assert not read_warnings(prepared.paths.tokenizer / FILE)
    assert marked(prepared)[0].startswith("<s>### User:")


def test_a_template_may_be_a_file(project):
    Path("own.jinja").write_bytes(b"\xef\xbb\xbf" + TEMPLATES["spaced"].encode() + b"\r\n")
    assert (
        marked(with_test_rows(project, "llama", [TWO_TURNS], model={"chat_template": "own.jinja"})) == MARKED["spaced"]
    )
    with pytest.raises(ValueError, match="chatml is neither a Jinja template"):
        Experiment.model_validate(chat_experiment("checkpoint", model={"chat_template": "chatml"}))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages[0].content }", "fails on one prompt"),
        ("{{ messages[0].content }}", "leaves out the text"),
        (TEMPLATES["spaced"] + "{{ '<think>' * add_generation_prompt }}", "other prompts than it gets"),
    ],
)
def test_a_template_that_cannot_work_is_refused_before_any_row(project, template, message):
    with pytest.raises(UserError, match=message):
        project.prepare(chat_experiment(build_checkpoint("base"), model={"chat_template": template}))


def test_settings_for_conversations_are_refused_on_text_and_the_reverse(project):
    checkpoint = build_checkpoint("llama")
    for source, sections, message in (
        (
            "materials/sentences.txt",
            {"main_metric": "exact_match"},
            "need conversations",
        ),
        ("materials/sentences.txt", {"model": {"chat_template": "default"}}, "chat_template is for conversations"),
        (None, {"evaluate": {"stride": 4}}, "stride is for text"),
        (None, {"task": "masked_lm"}, "which are for task: causal_lm"),
    ):
        with pytest.raises(UserError, match=message):
            prepared = project.prepare(chat_experiment(checkpoint, source, **sections))
            check_decoding("causal_lm", prepared.paths.tokenizer, prepared.experiment.evaluate)


def plain_scores(folder, rows, end):
    """The summed loss and the count of targets, one answer at a time."""
    tokenizer, model = (
        AutoTokenizer.from_pretrained(folder),
        AutoModelForCausalLM.from_pretrained(folder, dtype="float32"),
    )
    loss = count = 0
    for turns, at in ((row, at) for row in rows for at, turn in enumerate(row) if turn["role"] == "assistant"):
        prompt = tokenizer.apply_chat_template(turns[:at], add_generation_prompt=True)["input_ids"]
        answer = tokenizer(turns[at]["content"] + end, add_special_tokens=False)["input_ids"]
        with torch.no_grad():
            mean = model(torch.tensor([prompt + answer]), labels=torch.tensor([[-100] * len(prompt) + answer])).loss
        loss, count = loss + mean.item() * len(answer), count + len(answer)
    return loss, count


@pytest.mark.parametrize("style", ["gemma", "qwen"])
def test_the_loss_is_that_of_plain_transformers(project, style):
    rows = [TWO_TURNS, messages("coal", "black", system="so"), messages("so so blood", "red and red")]
    prepared = with_test_rows(project, style, rows)
    model = prepared.train().paths.model
    metrics = score_likelihood(pa.Table.from_pylist(prepared.score(model))).metrics
    loss, count = plain_scores(model, rows, "<|eot|>")
    assert (metrics["test_examples"], metrics["test_targets"]) == (3, count)
    assert metrics["perplexity"] == pytest.approx(math.exp(loss / count), rel=1e-5)


@pytest.mark.slow
def test_smollm2_scores_as_in_plain_transformers_in_every_layout(project):
    rows = [
        messages("Name a prime.", "Seven.", "And the next one?", "11", system="Be brief."),
        messages("Übersetze: cat", "Katze", "Now write code.", "```py\nprint('猫')\n```", "Thanks!", "You're welcome."),
        messages("Add these.\n\n2 and 3", "The sum is 5."),
    ]
    names = {"user": "human", "assistant": "gpt", "system": "system"}

    def alpaca(turns):
        *earlier, prompt, answer = (turn["content"] for turn in turns if turn["role"] != "system")
        instruction, _, given = prompt.partition("\n\n")
        system = turns[0]["content"] if turns[0]["role"] == "system" else None
        history = [earlier[at : at + 2] for at in range(0, len(earlier), 2)]
        return {"instruction": instruction, "input": given, "output": answer, "system": system, "history": history}

    layouts = {
        "messages": [{"messages": turns} for turns in rows],
        "sharegpt": [{"conversations": [{"from": names[t["role"]], "value": t["content"]} for t in ts]} for ts in rows],
        "completion": [{"prompt": turns[:1], "completion": turns[1:]} for turns in rows],
        "alpaca": list(map(alpaca, rows)),
    }
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    loss, count = plain_scores(name, rows, "<|im_end|>")
    for layout, table in layouts.items():
        pq.write_table(pa.Table.from_pylist(table), f"{layout}.parquet")
        settings = chat_experiment(name, {"test": f"{layout}.parquet"}, percent_sample=0)
        metrics = score_likelihood(pa.Table.from_pylist(project.prepare(settings, layout).score())).metrics
        print(layout, metrics["test_targets"], count, metrics["perplexity"], math.exp(loss / count))
        assert metrics["test_targets"] == count
        assert metrics["perplexity"] == pytest.approx(math.exp(loss / count), rel=1e-5)


@pytest.mark.parametrize(("style", "architecture"), [("qwen", "llama"), ("spaced", "gpt2")])
def test_answers_are_greedy_the_same_in_a_batch_as_alone_and_end_with_the_turn(project, style, architecture):
    checkpoint = build_checkpoint(style, architecture)
    source = write_rows("chats.jsonl", [{"messages": each} for each in conversations(120)])
    train = {"steps": 60, "dropout": 0, "eval_steps": 30}
    sections = {
        "main_metric": "exact_match",
        "train": train,
        "data": {"test_size": 20},
        "evaluate": {"prompts": ["7 coal"]},
    }
    prepared = project.prepare(chat_experiment(checkpoint, source, **sections))
    trained = prepared.train()
    folder = trained.paths.model
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)

    def plain(turns, limit):
        inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
        output = model.generate(**inputs, max_new_tokens=limit)[0, inputs["input_ids"].shape[1] :]
        return tokenizer.decode(output, skip_special_tokens=True).strip()

    records, rows = prepared.score(folder), conversations(120)
    scores = score_likelihood(pa.Table.from_pylist(records))
    asked = [rows[int(id_.rpartition(":")[2]) - 1] for id_ in dict.fromkeys(scores.answers["id"].to_pylist())]
    expected = [(plain(turns[:at], 20), turns[at]["content"]) for turns in asked for at in range(1, len(turns), 2)]
    assert (
        list(zip(*(scores.answers[name].to_pylist() for name in ("hypothesis", "reference")), strict=True)) == expected
    )
    matches = sum(answer == reference for answer, reference in expected)
    assert scores.metrics["exact_match"] == pytest.approx(matches / len(expected))
    assert matches == sum(record["answers"] - record["answers_with_errors"] for record in records) > 0
    assert 0 <= trained.outcome["validation"]["answer_error_rate"] < 1
    assert trained.history[-1]["prompts"][0]["outputs"] == [chat.reply(model, tokenizer, "7 coal", 20)]

    untrained = score_likelihood(pa.Table.from_pylist(prepared.score()))
    alone = score_likelihood(pa.Table.from_pylist(prepared.but(micro_batch_size=1).score()))
    assert untrained.answers == alone.answers
    assert (untrained.metrics["exact_match"], untrained.metrics["capped_hypotheses"] > 0) == (0, True)


def test_on_a_gpu_a_step_reads_nothing_back_and_the_scores_are_the_same(project):
    prepared = project.prepare(chat_experiment(build_checkpoint("qwen"), evaluate={"exact_match": True}))
    expected, records = prepared.train("cpu"), prepared.score()
    with StandInGpu() as gpu:
        assert prepared.on("cuda").train().losses == pytest.approx(expected.losses, rel=1e-4)
        assert prepared.on("cuda").score() == [
            each | {"loss": pytest.approx(each["loss"], rel=1e-4)} for each in records
        ]
        trainer = prepared.but(precision="bf16").on("cuda").training("half")
        trainer.stepper.step(trainer.collate(1), 1e-3)
        gpu.read_backs.clear()
        trainer.stepper.step(trainer.collate(2), 1e-3)
        assert not gpu.read_backs
        assert all(len(each["places"]) % 8 == 0 for step in (1, 2, 3) for each in trainer.collate(step).inputs)


def calling(arguments):
    call = {"type": "function", "function": {"name": "look", "arguments": arguments}}
    return [{"role": "user", "content": "sky"}, {"role": "assistant", "content": "", "tool_calls": [call]}]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("c.function.arguments | tojson", '{"at": "sky"}'),
        ("c.function.arguments.items() | map('join', '=') | join", "at=sky"),
        ('"" + c.function.arguments', '{"at":"sky"}'),
    ],
)
def test_a_calls_arguments_reach_the_template_in_the_form_that_it_takes(project, written, shown):
    calls = f"{{% for c in m.tool_calls or [] %}}{{{{ c.function.name }}}}{{{{ {written} }}}}{{% endfor %}}"
    template = (
        f"{{% for m in messages %}}[{{{{ m.role }}}}]{{{{ m.content }}}}{calls}<|eot|>{{% endfor %}}"
        '{{ "[assistant]" if add_generation_prompt else "" }}'
    )
    turns = [*calling('{"at":"sky"}'), *messages("snow", "white")]
    prepared = with_test_rows(project, "llama", [turns], model={"chat_template": template})
    assert f"«look{shown}<|eot|>»" in marked(prepared)[0]
    tokenizer = AutoTokenizer.from_pretrained(prepared.paths.tokenizer)
    asked = chat.prompt_ids(tokenizer, turns[:3])
    assert load_encoder("causal_lm", prepared.paths.tokenizer).examples(turns)[0].ids[: len(asked)] == asked


def test_exact_match_accepts_any_of_a_rows_answers(project, monkeypatch):
    given = [["blue", "white too"], ["white too"], ["blue", "green"]]
    rows = [{"question": f"sky {n}", "answers": each, "history": [["a", "red"]]} for n, each in enumerate(given)]
    prepared = with_test_rows(project, "base", rows, evaluate={"exact_match": True})
    tokenizer = AutoTokenizer.from_pretrained(prepared.paths.tokenizer)
    said = [*tokenizer.encode("white too", add_special_tokens=False), tokenizer.eos_token_id]
    monkeypatch.setattr(
        "snaketune.tasks.text.causal_lm.answers.greedy_answers", lambda _, asked, *__: [said] * len(asked)
    )
    scores = score_likelihood(pa.Table.from_pylist(prepared.score()))
    assert scores.answers["reference"].to_pylist() == ["red", "white too", "red", "white too", "red", "blue"]
    assert scores.metrics["exact_match"] == pytest.approx(2 / 6)
