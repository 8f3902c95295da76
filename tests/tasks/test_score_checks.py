"""Is the score fair, and is the baseline plausible?"""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from snaketune.report.render.terminal import print_warnings
from snaketune.scoring.score_checks import write_score_warnings
from snaketune.scoring.test_sets import evaluate
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.scoring import run_tests
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.params import EvaluateParams
from snaketune.workflow.runtime import Runtime
from tests.tiny import experiment, write_speech

ENGLISH = ["The boat waits for you", "They have left the harbour"]


@pytest.fixture
def warnings(project, monkeypatch, capsys):
    """Scores a baseline that hears `heard` of each reference, and returns what the terminal shows last."""

    def score(references, heard=str, language=None, **sections):
        def launch(request):
            request.folder.mkdir(parents=True, exist_ok=True)
            run_tests(request.params, request, Ranks(request.runtime))
            records = pq.read_table(request.records("test"))
            hypotheses = [[heard(text) for text in records["reference"].to_pylist()]]
            pq.write_table(
                records.drop(["hypothesis"]).append_column("hypothesis", hypotheses), request.records("test")
            )

        monkeypatch.setattr("snaketune.scoring.test_sets.launch", launch)
        if not Path("clips").exists():
            write_speech(
                Path("clips"), zip(references, np.random.default_rng(0).normal(0, 0.1, (2, 16_000)), strict=True)
            )
        settings = experiment("speech_ctc", percent_sample=0, **sections)
        prepared = project.prepare(
            settings | {"data": {"source": {"test": "clips/manifest.csv"}, "language": language}}
        )
        evaluate(EvaluateParams.of(prepared.name, prepared.experiment, None), Runtime(device="cpu"))
        capsys.readouterr()
        print_warnings([prepared.name])
        return capsys.readouterr().out

    return score


@pytest.mark.parametrize(
    ("references", "language", "metric"), [(["ฝนตกหนัก", "ไปตลาด"], None, "cer"), (ENGLISH, "zh", "wer")]
)
def test_the_main_metric_follows_the_script_whatever_the_language(warnings, references, language, metric):
    assert not warnings(references, language=language)
    assert read_json(Path("results/tiny/baseline/scored.json"))["metric"] == metric


@pytest.mark.parametrize(
    ("references", "language", "sign"),
    [
        (["Vi ses i morgen", "Det er godt"], "da", "the language is da"),
        (["Příliš žluťoučký kůň", "Děkuji"], "en", "letters that English lacks"),
        (["Eu tenho um livro", "Ele comprou um carro"], None, "do not read like English"),
    ],
)
def test_the_english_normalizer_on_another_language_stops_the_run(warnings, references, language, sign):
    with pytest.raises(UserError, match=sign):
        warnings(references, language=language, evaluate={"normalizer": "whisper_english"})
    assert not warnings(references, language=language)


def test_the_english_normalizer_on_english_gets_none(warnings):
    assert not warnings(ENGLISH, evaluate={"normalizer": "whisper_english"})


def test_labels_that_cannot_score_zero_get_a_warning(warnings):
    references, replacements = ["Salt & pepper", "Fish & chips"], {"replacements": {"&": " and "}}
    assert "would have a WER of 50.0%" in warnings(references, tokenizer=replacements)
    assert not warnings(references, tokenizer=replacements, evaluate=replacements)


def test_a_blank_that_is_written_out_stops_the_run(warnings):
    with pytest.raises(UserError, match=r"(?s)is the CTC blank.*skip_checks: \[baseline\]"):
        warnings(ENGLISH, "<b>".join)


def test_a_model_for_another_language_gets_only_a_warning(warnings):
    assert "another language or script" in warnings(ENGLISH, lambda _: "это совсем не то")


def test_one_repetition_loop_is_not_absurd(warnings):
    assert not warnings(ENGLISH, lambda text: text * 50 if "boat" in text else text)


@pytest.mark.parametrize(("perplexity", "said"), [(70, "knows next to nothing"), (20, "")])
def test_a_perplexity_worse_than_guessing_is_flagged(project, capsys, perplexity, said):
    prepared = project.prepare(experiment("causal_lm"))
    prepared.paths.baseline.root.mkdir()
    write_score_warnings(EvaluateParams.of(prepared.name, prepared.experiment, None), {"perplexity": perplexity})
    capsys.readouterr()
    print_warnings([prepared.name])
    shown = capsys.readouterr().out
    assert said in shown if said else not shown


@pytest.mark.parametrize(("perplexity", "said"), [(9000, "another tokenizer"), (1.01, "too good")])
def test_an_absurd_perplexity_of_given_ids_stops_the_run(project, perplexity, said):
    prepared = project.prepare(experiment("causal_lm"))
    params = EvaluateParams.of(prepared.name, prepared.experiment, None)
    params = params.model_copy(update={"model": params.model.model_copy(update={"pretrained": "checkpoint"})})
    with pytest.raises(UserError, match=said):
        write_score_warnings(params, {"perplexity": perplexity})
