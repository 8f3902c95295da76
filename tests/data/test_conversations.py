"""Every layout of conversations, in every format, gives the same rows."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.errors import UserError
from tests.data.builders import Study, sentences, write, write_lines

PAIRS = [(f'Say "{n}",\nplease', f"It's {n} 猫") for n in range(30)]
LAYOUTS = {
    "messages": lambda q, a: {"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]},
    "sharegpt": lambda q, a: {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]},
    "sequences": lambda q, a: {"conversations": {"from": ["human", "gpt"], "value": [q, a]}},
    "parts": lambda q, a: {
        "prompt": q,
        "messages": [
            {"role": role, "content": [{"type": "text", "text": text}], "tool_calls": None}
            for role, text in (("User", q), ("Assistant", a))
        ],
    },
    "completion": lambda q, a: {"prompt": q, "completion": a},
    "completion of messages": lambda q, a: {
        "prompt": [{"role": "user", "content": q}],
        "completion": [{"role": "assistant", "content": a}],
    },
    "alpaca": lambda q, a: {"instruction": q, "input": "", "output": a},
}


def write_csv(rows, cell, **options):
    with open("rows.csv", "w", newline="", **options) as file:  # noqa: PTH123
        table = ([each if isinstance(each, str) else cell(each) for each in row.values()] for row in rows)
        csv.writer(file).writerows([rows[0], *table])
    return "rows.csv"


def write_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), "rows.parquet")
    return "rows.parquet"


FORMATS = {
    "jsonl": lambda rows: write_lines("rows.jsonl", map(json.dumps, rows)),
    "json": lambda rows: write("rows.json", json.dumps(rows, indent=2)),
    "parquet": write_parquet,
    "csv": lambda rows: write_csv(rows, json.dumps, encoding="utf-8-sig"),
    "pandas": lambda rows: write_csv(rows, repr, encoding="utf-8"),
    "numpy": lambda rows: write_csv(rows, lambda cell: str(np.array(cell)), encoding="utf-8"),
}


def turns_of(study, part=None):
    return [
        [tuple(each.values()) for each in json.loads(row)["messages"]] for row in study.column("conversation", part)
    ]


def pairs(rows, name="rows.jsonl"):
    return write_lines(name, (json.dumps({"prompt": prompt, "completion": answer}) for prompt, answer in rows))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_in_each_format(layout, form):
    study = Study("text", FORMATS[form]([LAYOUTS[layout](*pair) for pair in PAIRS]))
    assert turns_of(study) == [[("user", prompt), ("assistant", answer)] for prompt, answer in PAIRS]
    assert study.facts["split_by"] == "prompt"


def test_alpacas_input_system_and_history_and_answers_that_are_not_text():
    rows = [
        {"instruction": "Add", "input": "2 2", "output": 4, "system": "Be brief", "history": [["Hi", "Hello"]]},
        {"instruction": "[1, 2]", "input": None, "output": {"sum": 3}},
    ]
    assert turns_of(Study("text", {"test": FORMATS["jsonl"](rows)})) == [
        [("system", "Be brief"), ("user", "Hi"), ("assistant", "Hello"), ("user", "Add\n\n2 2"), ("assistant", "4")],
        [("user", "[1, 2]"), ("assistant", '{"sum": 3}')],
    ]


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ("hello", "no list of messages"),
        (["hello", "there"], "no list of messages"),
        (None, "an answer is missing"),
        ([{"role": "user", "content": "a"}], "an answer is missing"),
        ([{"role": "user", "content": "a"}, {"role": "assistant", "content": " "}], "missing or empty"),
        ([{"role": "system", "content": "a"}, {"role": "assistant", "content": "b"}], "no prompt"),
        ([{"role": "user", "content": [{"type": "image"}]}], "an image"),
        ([{"role": "user", "content": "\ud800"}, {"role": "assistant", "content": "b"}], "not text"),
    ],
)
def test_a_broken_conversation_is_counted_with_its_reason(messages, reason):
    source = FORMATS["jsonl"]([*(LAYOUTS["messages"](*pair) for pair in PAIRS), {"messages": messages}])
    assert len(Study("text", source).corpus.rows) == 30
    with pytest.raises(UserError, match=reason):
        Study("text", FORMATS["jsonl"]([{"messages": messages}] * 3))


def test_a_prompt_stays_on_one_side_whatever_its_answers_and_system_prompts():
    rows = [
        {"system": f"Style {n}", "prompt": f"Question {n % 40}" + "?" * (n % 2), "completion": f"Answer {n}"}
        for n in range(200)
    ]
    study = Study("text", FORMATS["jsonl"](rows))
    train, validation, test = ({t[1][1].rstrip("?") for t in turns_of(study, part)} for part in study.parts)
    assert all([train, validation, test])
    assert len(train) + len(validation) + len(test) == 40


def test_training_loses_the_prompts_of_a_given_test_set():
    source = {"train": pairs(PAIRS), "test": pairs([(prompt, "other") for prompt, _ in PAIRS[:5]], "test.jsonl")}
    assert sum(Study("text", source).sizes.values()) == 30
    assert sum(Study("text", source, split_by="row").sizes.values()) == 35


def test_text_beside_conversations_is_read_as_before_unless_they_are_named():
    source = FORMATS["jsonl"]([{"ask": q, "output": a, "prompt": q, "text": f"{q} {a}"} for q, a in PAIRS])
    study = Study("text", source)
    assert not study.corpus.has_conversations
    assert study.warnings()["unused_columns"]["setting"] == "data.columns: {prompt: prompt, completion: output}"
    assert turns_of(Study("text", source, columns={"prompt": "ask"}))[0][1] == ("assistant", PAIRS[0][1])


def test_a_folder_of_text_passes_over_conversations_and_a_list_of_both_is_refused():
    pairs(PAIRS, "folder/a.jsonl")
    assert Study("text", "folder").corpus.has_conversations
    write_lines("folder/b.txt", sentences(40))
    assert Study("text", "folder").facts["read"] == 40
    with pytest.raises(UserError, match="one has text, the other conversations"):
        Study("text", ["folder/a.jsonl", "folder/b.txt"])
