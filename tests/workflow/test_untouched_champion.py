"""The untouched checkpoint competes on validation, and where it wins, it is the model that the user is given."""

import shutil
from pathlib import Path

import jiwer
import pytest
import torch
from transformers import AutoModelForCausalLM

from snaketune.cli.clean import plan_cleaning
from snaketune.evaluation.champion import choose_champion
from snaketune.evaluation.normalizers import basic
from snaketune.serving.champion import find_champion
from snaketune.serving.predict import predictions
from snaketune.store.rows import Rows
from snaketune.tracking.experiment import log_experiment
from snaketune.utils.files import read_json, write_json
from snaketune.workflow.params import LogExperimentParams
from snaketune.workflow.paths import SUMMARY, ExperimentPaths
from snaketune.workflow.results import read_experiment
from tests.chat import build_checkpoint, chat_experiment
from tests.speech_models import speech_experiment
from tests.tasks.test_speech_checks import build_mms
from tests.tiny import build_wav2vec2, experiment
from tests.tracking.reading import client, mlflow
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
BASELINE, POINT = PATHS.baseline, PATHS.point_at("all", "100", "0")
IDLE = {"learning_rate": 1e-30, "steps": 1}
"""A training that changes no weight, and so validates the untouched model in its own way."""
OWN_SYMBOLS = {"tokenizer": {"vocabulary": "checkpoint", "replacements": {"ä": "a", "ö": "o", "ü": "u", "ß": "s"}}}


def mms():
    build_mms()
    return experiment("speech_ctc", data={"language": "swe"}, model={"pretrained": "checkpoint"}, **OWN_SYMBOLS)


SPEECH = {
    "whisper": lambda: experiment("speech_seq2seq"),
    "ctc": lambda: experiment("speech_ctc", **OWN_SYMBOLS),
    "ctc with a language model": lambda: experiment(
        "speech_ctc", evaluate={"language_model": {"text": "materials/sentences.txt"}}, **OWN_SYMBOLS
    ),
    "mms": mms,
}


@pytest.fixture
def study(project, monkeypatch):
    return InProcess(monkeypatch)


def results(study):
    return read_experiment(NAME, study.experiment)


def served(study):
    """What MLflow gives once the project's own files are gone."""
    log_experiment(LogExperimentParams(experiment=NAME, experiments={NAME: study.experiment}))
    shutil.rmtree("results")
    shutil.rmtree("checkpoint", ignore_errors=True)
    return mlflow.pyfunc.load_model(f"models:/{NAME}@champion")


@pytest.mark.parametrize("kind", SPEECH)
def test_predict_and_mlflow_give_the_untouched_models_scored_transcripts(study, kind):
    settings = SPEECH[kind]()
    study.make(settings | {"train": settings["train"] | IDLE}, "summary")

    untouched, [point] = results(study).baseline, results(study).points
    assert untouched.validation == point.validation == float(rows_of(SUMMARY)[0]["validation"])
    assert find_champion(NAME, study.graph.experiments)[1].model == BASELINE.model
    rows = rows_of(BASELINE.root / "predictions.csv")
    clips, scored = [f"materials/speech/{row['id']}" for row in rows], [row["hypothesis"] for row in rows]
    assert any(scored)
    lines = predictions(BASELINE.model, clips, False)
    assert [line.split()[1:] for line in lines] == [text.split() for text in scored]
    assert served(study).predict(clips) == scored
    run = client().get_run(client().get_model_version_by_alias(NAME, "champion").run_id)
    assert (run.info.run_name, run.data.tags["champion"]) == (f"baseline ({NAME})", "true")
    assert run.data.metrics["best_validation_wer"] == untouched.validation


def test_the_score_is_that_of_the_validation_clips(study):
    study.make(experiment("speech_seq2seq"), "summary")
    held_out = Rows(PATHS.rows("validation"))
    rows = held_out.take(range(len(held_out)), ["id", "text"]).to_pylist()
    heard = predictions(BASELINE.model, [f"materials/speech/{row['id']}" for row in rows], False)
    texts = [row["text"] for row in rows], [line.partition("\t")[2] for line in heard]
    expected = jiwer.cer(*(list(map(basic, side)) for side in texts))
    assert read_json(BASELINE.validation_scores)["cer"] == pytest.approx(expected)


def test_a_chat_model_that_tuning_ruins_is_served_untouched_from_links_to_its_weights(study):
    checkpoint = Path(build_checkpoint("qwen"))
    (weights := checkpoint / "model.safetensors").chmod(0o400)
    generation, refused_on_saving = checkpoint / "generation_config.json", {"do_sample": False, "temperature": 0.5}
    write_json(generation, read_json(generation) | refused_on_saving)
    ruinous = {"learning_rate": 30.0, "lora": {"modules": ["lm_head"]}}
    study.make(chat_experiment(checkpoint, train=ruinous), "summary")

    model, loss, targets = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32), 0.0, 0
    held_out = Rows(PATHS.rows("validation"))
    for row in held_out.take(range(len(held_out))).to_pylist():
        for start, end in zip(row["example_starts"], [*row["example_starts"][1:], None], strict=True):
            ids, labels = (torch.tensor([row[name][start:end]]) for name in ("input_ids", "labels"))
            count = int((labels[0, 1:] != -100).sum())
            loss, targets = loss + count * model(ids, labels=labels).loss.item(), targets + count
    champion = choose_champion(results(study))
    assert (champion.point, champion.validation_scores["loss"]) == (None, pytest.approx(loss / targets, rel=1e-5))
    assert (saved := BASELINE.model / weights.name).read_bytes() == weights.read_bytes() and not saved.samefile(weights)
    assert weights.stat().st_mode & 0o777 == 0o400
    assert plan_cleaning(study.graph, False, champions_only=True).models == []
    answers = list(predictions(BASELINE.model, ["3 sky"], False))
    assert served(study).predict(["3 sky"]) == answers


def test_a_tuned_model_that_is_better_is_the_champion(study):
    study.make(chat_experiment(build_checkpoint("qwen")), "summary")
    assert find_champion(NAME, study.graph.experiments)[1].model == POINT.model


def test_it_is_validated_once_whatever_becomes_of_training_and_scoring(study):
    assert study.make(experiment("speech_seq2seq"), "summary").ran["validate"] == 1
    changed = {"train": {"steps": 2}, "evaluate": {"beams": 2, "replacements": {"ß": "ss"}}, "seed": [0, 1]}
    assert "validate" not in study.make(experiment("speech_seq2seq", **changed), "summary").ran

    shutil.rmtree(BASELINE.model)
    assert not study.make(experiment("speech_seq2seq", **changed), "summary").launched
    assert (BASELINE.model / "model.safetensors").exists()
    plan_cleaning(study.graph, False, False).carry_out()
    BASELINE.validation_scores.unlink()
    assert not study.make(experiment("speech_seq2seq", **changed), "summary").launched


def test_the_untouched_model_is_exported_once_it_is_the_champion(project, study):
    settings = experiment("speech_seq2seq", train=IDLE)
    project.configure(**{NAME: settings})
    study.make(settings)
    assert "export_baseline" not in project.planned("export")[0]
    study.make(settings, "summary")
    planned = project.planned("export")[0]
    assert (planned["export_baseline"], planned["export_model"]) == (1, 1)


def test_the_export_passes_over_a_speech_model_that_is_not_whisper(project, study):
    settings = speech_experiment("moonshine", train=IDLE)
    project.configure(**{NAME: settings})
    study.make(settings)
    assert "nothing for the rule export" in project.snakemake("-n", "export")


def test_a_checkpoint_without_a_head_does_not_compete(study):
    study.make(experiment("speech_ctc", model={"pretrained": build_wav2vec2(Path("bare"), head=False)}), "summary")
    assert find_champion(NAME, study.graph.experiments)[1].model == POINT.model
