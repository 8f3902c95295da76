import math
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from snaketune.serving.predict import predictions
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.paths import ExperimentPaths
from tests.chat import messages, write_rows
from tests.text_models import build_encoder_decoder, sentences, write_table
from tests.tiny import experiment
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
POINT = PATHS.point_at("all", "100", "0")
PAIRS = [(text, " ".join(text.split()[: 1 + n % 3])) for n, text in enumerate(sentences())]


def settings(rows=PAIRS, header=("prompt", "completion"), **sections):
    data = {"source": write_table("rows.csv", header, rows)} | sections.pop("data", {})
    return experiment("text_seq2seq", data=data, **sections)


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_perplexity_and_answers_are_those_of_plain_transformers(project, monkeypatch, kind):
    checkpoint = build_encoder_decoder("checkpoint", kind)
    train = {"steps": 60, "learning_rate": 1e-2, "eval_steps": 30}
    evaluate = {"prompts": ["bär dach"], "answer_tokens": 30}
    asked = settings(model=checkpoint, train=train, main_metric="token_f1", evaluate=evaluate)
    InProcess(monkeypatch).make(asked, "report")
    prompts = {row["id"]: row["prompt"] for row in rows_of(PATHS.test_list)}
    for scored, folder in ((PATHS.baseline, checkpoint), (POINT, POINT.model)):
        model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
        rows, nats, targets = rows_of(scored.root / "predictions.csv"), 0, 0
        for row in rows:
            assert (prompts[row["id"]], row["reference"]) in PAIRS
            inputs = tokenizer(prompts[row["id"]], text_target=row["reference"], return_tensors="pt")
            with torch.no_grad():
                nats += float(model(**inputs).loss) * inputs["labels"].numel()
            targets += inputs.pop("labels").numel()
            greedy = {"num_beams": 1, "min_length": 0, "no_repeat_ngram_size": 0, "forced_eos_token_id": None}
            [ids] = model.generate(**inputs, **greedy, max_new_tokens=30)
            assert row["hypothesis"] == tokenizer.decode(ids, skip_special_tokens=True)
        assert read_json(scored.metrics)["perplexity"] == pytest.approx(math.exp(nats / targets), rel=1e-5)
    assert any(row["hypothesis"] for row in rows)
    assert list(predictions(POINT.model, [prompts[row["id"]] for row in rows], False)) == [
        row["hypothesis"] for row in rows
    ]
    assert read_json(POINT.published.run)["fast_path"] and read_json(PATHS.forecast)["metric"] == "token_f1"
    assert read_json(POINT.scored)["prompts"][0]["outputs"] == list(predictions(POINT.model, ["bär dach"], False))


def test_a_row_that_does_not_fit_is_left_out_and_counted_and_never_cut(project, monkeypatch):
    rows = [messages(*pair) for pair in PAIRS]
    rows += [messages("alle " * 20, "bär"), messages("eule", "bär " * 20), messages("dach", "bär", "eule", "igel")]
    source = {"train": write_rows("a.jsonl", [{"messages": each} for each in rows[7:]])}
    source["test"] = write_rows("b.jsonl", [{"messages": each} for each in rows[:7]])
    InProcess(monkeypatch).make(settings(data={"source": source}, model={"max_length": 12}), "audit")
    audit = read_json(PATHS.audit)
    assert audit["filtered"] == {"prompt over model.max_length": 1, "completion over model.max_length": 1}
    assert [reason[:35] for reason in audit["rejected"]] == ["more than a prompt and a completion"]


def test_a_reference_is_the_corpus_s_own_though_the_tokenizer_cannot_write_it(project):
    rows = [(prompt, f"{answer} {{") for prompt, answer in PAIRS]
    with pytest.raises(UserError, match=r"(?s)can never write them.*<unk>"):
        project.prepare(settings(rows))
    records = project.prepare(settings(rows, data={"skip_checks": ["tokenizer"]})).score()
    assert all(record["generated"][0]["reference"].endswith(" {") for record in records)


def test_t5_never_runs_in_fp16(project, monkeypatch):
    prepared = project.prepare(settings())
    with pytest.raises(UserError, match="overflows in fp16"):
        prepared.but(precision="fp16").train()
    monkeypatch.setattr("snaketune.training.distributed.ranks.Ranks.choose_precision", lambda *_: "fp16")
    assert prepared.but(precision="auto").train().outcome["precision"] == "fp32"
    bart = project.prepare(settings(model=build_encoder_decoder("bart", "bart"), train={"precision": "auto"}))
    assert bart.train("other").outcome["precision"] == "fp16"


def test_what_cannot_be_taken_is_refused(project):
    with pytest.raises(UserError, match="needs a prompt and a completion"):
        project.prepare(settings(data={"source": "materials/sentences.txt"}))
    with pytest.raises(UserError, match="bert model, which cannot do text_seq2seq"):
        project.prepare(settings(model="materials/bert"))
    config = Path(build_encoder_decoder("other", "bart"), "config.json")
    config.write_text(config.read_text().replace('"bart"', '"mbart"'))
    with pytest.raises(UserError, match="has to be told its languages"):
        project.prepare(settings(model="other"))
