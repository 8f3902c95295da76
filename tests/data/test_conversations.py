"""Every layout of conversations, in every format, gives the same rows."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.utils.errors import UserError
from tests.data.builders import Study, advised, problem_of, sentences, write, write_lines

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


def test_text_beside_conversations_needs_a_choice():
    source = FORMATS["jsonl"]([{"ask": q, "output": a, "prompt": q, "text": f"{q} {a}"} for q, a in PAIRS])
    assert not Study("text", source, columns={"text": "text"}).corpus.has_conversations
    assert problem_of("text", source).setting == "data.columns: {prompt: prompt, completion: output}"
    assert turns_of(Study("text", source, columns={"prompt": "ask"}))[0][1] == ("assistant", PAIRS[0][1])


def test_a_folder_of_text_passes_over_conversations_and_a_list_of_both_is_refused():
    pairs(PAIRS, "folder/a.jsonl")
    assert Study("text", "folder").corpus.has_conversations
    write_lines("folder/b.txt", sentences(40))
    assert Study("text", "folder").facts["read"] == 40
    with pytest.raises(UserError, match="one has text, the other conversations"):
        Study("text", ["folder/a.jsonl", "folder/b.txt"])


def said(*turns):
    return [dict(zip(("role", "content", "weight"), turn, strict=False)) for turn in turns]


Q, A, EXAMPLE = ("user", "Why?"), ("assistant", "So."), [("user", "Who?"), ("assistant", "Me.")]
CONTEXT = [EXAMPLE[0], (*EXAMPLE[1], 0)]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"prompt": said(*EXAMPLE, Q), "completion": said(A)}, [*CONTEXT, Q, A]),
        ({"prompt": said(*EXAMPLE, Q), "completion": said(*EXAMPLE, Q, A)}, [*CONTEXT, Q, A]),
        ({"prompt": "Why?", "completion": said(*EXAMPLE, Q, A)}, [*CONTEXT, Q, A]),
        ({"prompt": "Why?", "completion": said(Q, A)}, [Q, A]),
        ({"prompt": "Why?", "completion": said(A)[0]}, [Q, A]),
        ({"messages": [*said(EXAMPLE[0]), said(EXAMPLE[1])[0] | {"loss": False}, *said(Q, A)]}, [*CONTEXT, Q, A]),
        ({"messages": [*said(EXAMPLE[0]), said(EXAMPLE[1])[0] | {"masked": True}, *said(Q, A)]}, [*CONTEXT, Q, A]),
        (
            {"messages": said(Q, ("function_call", "f()"), ("observation", "1"), A)},
            [Q, (A[0], "f()"), ("tool", "1"), A],
        ),
        ({"conversation": [{"assistant": "So.", "human": "Why?"}]}, [Q, A]),
        ({"conversation": [{"system": "Be", "input": "Why?", "output": "So."}]}, [("system", "Be"), Q, A]),
        ({"conversation": [["Who?", "Me."], ["Why?", "So."]]}, [*EXAMPLE, Q, A]),
        ({"instruction": "Why?", "input": float("nan"), "output": "So."}, [Q, A]),
        ({"prompt": "Why?", "output": ["So."]}, [Q, A]),
        ({"prompt": "Why?", "answer": '["So."]'}, [Q, ("assistant", '["So."]')]),
    ],
)
def test_what_is_context_and_what_an_answer(row, expected, form):
    assert turns_of(Study("text", {"test": FORMATS[form]([row])})) == [expected]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("answers", [["So.", "Thus"], {"text": ["So.", "Thus"], "answer_start": [0, 9]}])
def test_of_accepted_answers_the_first_is_the_target(answers, form):
    study = Study("text", {"test": FORMATS[form]([{"question": "Why?", "answers": answers}])})
    assert (turns_of(study), study.encode("test")[0]["accepted"]) == ([[Q, A]], ["Thus"])


def test_lists_under_another_name_need_a_choice():
    source = {"test": FORMATS["jsonl"]([{"prompt": "Why?", "output": ["So.", "Thus"]}])}
    assert turns_of(Study("text", source, **advised(problem_of("text", source)))) == [[Q, A]]
    assert turns_of(Study("text", source, columns={"completion": "output"}))[0][1][1] == '["So.", "Thus"]'


@pytest.mark.parametrize(
    ("name", "cells", "is_told"),
    [("label", (True, False), True), ("wie", ("good", "bad"), True), ("ok", (1, 0), False)],
)
def test_disliked_answers_are_left_out(name, cells, is_told):
    rows = [{"prompt": q, "completion": f"{a} {cell}", name: cell} for q, a in PAIRS for cell in cells]
    source = {"test": FORMATS["jsonl"](rows)}
    study = Study("text", source, **{} if is_told else advised(problem_of("text", source)))
    assert [turns[1][1] for turns in turns_of(study)] == [f"{a} {cells[0]}" for _, a in PAIRS]


@pytest.mark.parametrize(
    ("answers", "cells"),
    [
        (["not spam", "spam"], [False, True]),
        (["False. Row {} says otherwise.", "True. Row {} says so."], [False, True]),
        (["We turn it down.", "We take it."], ["rejected", "accepted"]),
        (["It falls", "It rises", "It soars"], ["down", "up", "up"]),
    ],
)
@pytest.mark.parametrize("is_chat", [False, True])
def test_a_class_that_follows_from_the_answer_drops_nothing(answers, cells, is_chat):
    def row(n):
        prompt, answer = f"{'Read this well. ' * 40}Item {n}?", answers[n % len(answers)].format(n)
        turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
        said = {"messages": turns} if is_chat else {"prompt": prompt, "completion": answer}
        return said | {"label": cells[n % len(cells)]}

    assert Study("text", {"test": FORMATS["jsonl"](list(map(row, range(30))))}).sizes["test"] == 30


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("label", (True, False)),
        ("wie", ("good", "bad")),
        ("feedback", ("positive", "negative")),
        ("user_feedback", ("positive", "negative", "neutral")),
        ("was_helpful", ("Y", "N")),
    ],
)
def test_verdicts_that_no_prompt_confirms_need_a_choice(name, cells):
    rows = [{"prompt": q, "completion": a, name: cells[n % len(cells)]} for n, (q, a) in enumerate(PAIRS)]
    source = {"test": FORMATS["jsonl"](rows)}
    assert Study("text", source, **advised(problem_of("text", source))).sizes["test"] == 30 - 30 // len(cells)
    assert Study("text", source, columns={"liked": ""}).sizes["test"] == 30


def test_a_sentiment_is_no_verdict_and_a_verdict_must_be_legible():
    rows = [{"prompt": q, "completion": a, "mood": ("positive", "negative")[n % 2]} for n, (q, a) in enumerate(PAIRS)]
    assert Study("text", {"test": FORMATS["jsonl"](rows)}).sizes["test"] == 30
    source = {"test": FORMATS["jsonl"]([row | {"mood": row["mood"][::-1]} for row in rows])}
    assert "do not tell good from bad" in problem_of("text", source, columns={"liked": "mood"}).message


def test_a_path_of_the_template_must_lead_somewhere():
    rows = [{"q": q, "answer": a, "choices": {"text": [a, "no"]}} for q, a in PAIRS]
    rows[-1]["choices"]["hint"] = "Think."
    source = {"test": FORMATS["jsonl"](rows)}
    for field in ("choices.txt", "choices.text[2]", "q.text"):
        with pytest.raises(UserError, match="no row has such a value"):
            Study("text", source, prompt=f"{{q}} {{{field}}}")
    assert turns_of(Study("text", source, prompt="{q} {choices.text[1]} {choices.hint}"))[-1][0][1].endswith(
        "no Think."
    )


def test_keywords_in_full_width_letters():
    row = {
        "messages": [{"role": "ｕｓｅｒ", "content": Q[1]}, {"role": "assistant", "content": A[1]}],
        "split": "ｔｅｓｔ",
    }
    rows = [row, *({"prompt": q, "completion": a, "split": "train"} for q, a in PAIRS)]
    study = Study("text", FORMATS["jsonl"](rows))
    assert study.column("text", "test") == [f"{Q[1]}\n{A[1]}"]


def test_a_label_that_is_the_answer_is_no_opinion():
    rows = [{"prompt": q, "completion": ("no", "yes")[n % 2], "label": n % 2 == 1} for n, (q, _) in enumerate(PAIRS)]
    assert Study("text", {"test": FORMATS["jsonl"](rows)}).sizes["test"] == 30


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_message_in_each_row(is_shuffled):
    rows = [
        {"topic": n % 2, "gespraech": f"c{n}", "nr": 9 + at, "wer": role, "content": text}
        for n, pair in enumerate(PAIRS)
        for at, (role, text) in enumerate(zip(("human", "bot"), pair, strict=True))
    ]
    source = {"test": FORMATS["csv"](rows[::-1] if is_shuffled else rows)}
    assert sorted(turns_of(Study("text", source))) == sorted([("user", q), ("assistant", a)] for q, a in PAIRS)
    loose = [{"wer": row["wer"], "content": row["content"]} for row in rows]
    assert "no column tells its conversation" in problem_of("text", FORMATS["csv"](loose)).message


def test_a_log_with_an_unknown_side_stops_and_texts_labelled_by_authorship_are_no_log():
    rows = [{"chat": n // 2, "by": ("guest", "assistant")[n % 2], "text": f"words {n}"} for n in range(40)]
    assert "is a message" in problem_of("text", FORMATS["csv"](rows)).message
    rows = [{"pair": n // 2, "label": ("human", "ai")[n % 2], "text": f"words {n}"} for n in range(40)]
    assert not Study("text", FORMATS["csv"](rows)).corpus.has_conversations


def test_messages_that_make_a_tree_are_refused():
    turns = [("q", "", "prompter"), ("a", "q", "assistant"), ("b", "q", "assistant")]
    rows = [
        {"message": f"{own}{n}", "parent": parent and f"{parent}{n}", "tree": n, "role": role, "text": f"{own} {n}"}
        for n in range(9)
        for own, parent, role in turns
    ]
    assert "branch" in problem_of("text", FORMATS["csv"](rows)).message


@pytest.mark.parametrize("indent", [None, 1])
def test_rows_under_a_key(indent):
    rows = [LAYOUTS["messages"](*pair) for pair in PAIRS]
    assert Study("text", write("a.json", json.dumps({"version": 1, "items": rows}, indent=indent))).facts["read"] == 30
    study = Study("text", write("a.json", json.dumps({"system": "Be brief", "items": rows}, indent=indent)))
    assert turns_of(study)[9][0] == ("system", "Be brief")
    source = write("a.json", json.dumps({"train": rows[4:], "test": rows[:4]}, indent=indent))
    assert Study("text", source).sizes["test"] == 4
    with pytest.raises(UserError, match="rows under each of old, new"):
        Study("text", write("a.json", json.dumps({"old": rows, "new": rows}, indent=indent)))


@pytest.mark.parametrize(("opening", "every"), [("Hi", 20), ("Here is a worked example, which all of us share.", 1)])
def test_a_shared_opening_is_no_duplicate(opening, every):
    def rows(name, numbers):
        chats = (said(("user", f"Case {n}" if n % every else opening), A, ("user", f"And {n}?"), A) for n in numbers)
        return write_lines(name, (json.dumps({"messages": chat}) for chat in chats))

    study = Study("text", {"train": rows("a.jsonl", range(101)), "test": rows("b.jsonl", range(100, 130))})
    assert study.sizes["train"] + study.sizes["validation"] == 100


def test_prompts_that_differ_in_a_sign_are_other_prompts():
    source = {
        name: pairs([(f"{n} {sign} 2", "x") for n in range(30)], f"{name}.jsonl")
        for name, sign in (("train", "*"), ("test", "-"))
    }
    assert sum(Study("text", source).sizes.values()) == 60


def test_a_column_of_corrected_answers_needs_a_choice():
    rows = [{"prompt": q, "response": a, "final-response": [{"value": "Much better now"}]} for q, a in PAIRS]
    assert "better answers than response" in problem_of("text", FORMATS["jsonl"](rows)).message
