import gzip
import shutil
from pathlib import Path

import jiwer
import numpy as np
import pytest
from pydantic import ValidationError

from snaketune.config.experiment import Experiment
from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.evaluation.ngram.beam_search import FOLDER, load_kenlm, read_unigrams
from snaketune.evaluation.ngram.kneser_ney import write_arpa
from snaketune.serving.champion import find_champion
from snaketune.serving.predict import predictions
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.paths import LANGUAGE_MODEL, REPORT, SUMMARY, ExperimentPaths
from tests.tiny import WORDS, experiment, spoken, write_speech
from tests.tracking.reading import mlflow
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
POINT = PATHS.point_at("all", "100", "0")
BUILT = PATHS.built_language_model(None)
TEXT = {"text": "materials/sentences.txt"}


@pytest.fixture
def study(project, monkeypatch):
    return InProcess(monkeypatch)


def settings(language_model=None, normalizer="basic", **sections):
    evaluate = {"language_model": language_model, "normalizer": normalizer}
    return experiment("speech_ctc", evaluate=evaluate, **sections)


def transcripts(*splits):
    corpus = PreparedCorpus(PATHS)
    return [text for split in splits for text in corpus.take(corpus.part(split), ["text"])["text"].to_pylist()]


def words_of(folder):
    return {word for word, _ in read_unigrams(folder / "model.arpa")}


def test_a_language_model_is_added_changed_and_removed_without_retraining(study):
    study.make(settings(), "summary")
    greedy = read_json(POINT.metrics)
    assert "wer_greedy" not in greedy

    assert study.make(settings(TEXT), "summary", "report").launched == {"scoring": 2}
    metrics, rows = read_json(POINT.metrics), rows_of(POINT.root / "predictions.csv")
    assert [metrics[f"wer_greedy{end}"] for end in ("", "_low", "_high")] == [
        greedy[f"wer{end}"] for end in ("", "_low", "_high")
    ]
    sides = ([row[f"{side}_normalized"] for row in rows] for side in ("reference", "hypothesis"))
    assert metrics["wer"] == pytest.approx(jiwer.wer(*sides))
    assert metrics["cer"] != metrics["cer_greedy"]
    assert float(rows_of(SUMMARY)[-1]["value_greedy"]) == greedy["wer"]
    assert "WER without the language model" in REPORT.read_text()
    assert "Without the language model" in PATHS.curve.read_text()
    assert "search" in read_json(PATHS.baseline.scored)

    assert FOLDER == LANGUAGE_MODEL
    shutil.copytree(POINT.published.model, "copy")
    clips = [f"materials/speech/{row['id']}" for row in rows]
    assert list(predictions(Path("copy"), clips, False)) == [
        f"{clip}\t{row['hypothesis']}" for clip, row in zip(clips, rows, strict=True)
    ]

    assert not study.make(settings(TEXT)).ran
    Path("news.txt").write_text("Eule im Kahn.\n")
    assert not study.make(settings({"text": "news.txt"}), "summary").launched
    Path("news.txt").write_text("Der Igel auf dem Dach.\n")
    assert study.make(settings({"text": "news.txt"})).ran == {"build_language_model": 1, "evaluate": 2}
    assert words_of(POINT.published.model / FOLDER) == {"der", "igel", "auf", "dem", "dach"}

    assert not study.make(settings()).launched
    assert read_json(POINT.metrics) == greedy
    assert not (POINT.published.model / FOLDER).exists()


def test_the_champion_follows_the_language_model_and_earlier_versions_keep_theirs(study, monkeypatch):
    def served(version):
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').absolute()}")
            return mlflow.pyfunc.load_model(f"models:/{NAME}{version}").predict(clips)

    Path("news.txt").write_text("Der Igel auf dem Dach.\n")
    scored = []
    for language_model in (None, TEXT, {"text": "news.txt"}):
        study.make(settings(language_model), "log_experiment")
        rows = rows_of(find_champion(NAME, study.graph.experiments)[1].model.with_name("predictions.csv"))
        clips = [f"materials/speech/{row['id']}" for row in rows]
        scored.append([row["hypothesis"] for row in rows])
        assert served("@champion") == scored[-1]
    assert scored[0] != scored[1] != scored[2]
    assert [served("/1"), served("/2")] == scored[:2]


def test_each_point_has_a_model_of_its_own_sample_and_the_baseline_none(study):
    study.make(settings({"text": "sample"}, percent_sample=[0.1], train={"steps": 1}), "report")
    point, texts = PATHS.point_at("all", "10", "0"), rows_of(Path("materials/speech/manifest.csv"))
    sample = {row["id"] for row in rows_of(point.sample_ids)}
    said = [row["sentence"].lower().rstrip(".").split() for row in texts if row["path"] in sample]
    assert words_of(point.published.model / FOLDER) == {word for words in said for word in words}
    assert read_json(point.scored)["search"]["language_model"]["sentences"] == len(sample)
    assert read_json(PATHS.baseline.metrics)["cer"] == read_json(PATHS.baseline.metrics)["cer_greedy"]


def test_the_sentences_of_a_fixed_corpus_are_not_held_out(study):
    said = [f"alle bär dach eule {word}" for word in ("igel igel", "bär bär", "dach dach")]
    write_speech(Path("fixed"), [(text, spoken(text, np.random.default_rng(0))) for text in said])
    Path("news.txt").write_text("\n".join(said))
    study.make(settings({"text": "news.txt"}, data={"always": "fixed"}), "build_language_model")
    assert read_json(BUILT / "facts.json")["sentences"] == len(transcripts("always")) == 3


@pytest.mark.parametrize("tokenizer", [{}, {"case": "keep", "punctuation": "keep"}])
def test_no_held_out_sentence_is_learnt_however_it_is_written(study, tokenizer):
    study.make(settings(tokenizer=tokenizer), "train_tokenizer")
    held_out = transcripts("validation", "test")
    lines = [*(f"„{text.upper()}“" for text in held_out), f"Das ist neu. {held_out[0]} Und das auch!"]
    Path("news.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    study.make(settings({"text": "news.txt"}, tokenizer=tokenizer), "build_language_model")
    kept = "Das ist neu. Und das auch!" if tokenizer else "das ist neu und das auch"
    assert words_of(BUILT) == set(kept.split())
    assert read_json(BUILT / "facts.json")["held_out_sentences"] == len(held_out) + 1

    Path("news.txt").write_text("\n".join(held_out))
    with pytest.raises(UserError, match=f"no sentence to learn from, after removing {len(held_out)} "):
        study.make(settings({"text": "news.txt"}, tokenizer=tokenizer), "build_language_model")


def test_text_comes_from_tables_and_several_sources(study):
    Path("a.csv").write_text("title,body\nx,Der Bär schläft\n")
    with pytest.raises(UserError, match=r"evaluate\.language_model\.columns: \{text: NAME\}"):
        study.make(settings({"text": "a.csv"}), "build_language_model")
    Path("b.txt.gz").write_bytes(gzip.compress(b"1\tEin Kahn\n"))
    study.make(
        settings({"text": ["a.csv", "b.txt.gz"], "columns": {"text": "body"}, "order": 2}), "build_language_model"
    )
    assert words_of(BUILT) == {"der", "bär", "schläft", "ein", "kahn"}
    assert load_kenlm(BUILT / "model.arpa").order == 2


def test_an_arpa_file_is_unpacked_and_checked(study):
    write_arpa([[word.upper() for word in WORDS if "ß" not in word]], 3, Path("lm.arpa"))
    plain = Path("lm.arpa").read_bytes()
    Path("lm.arpa.gz").write_bytes(gzip.compress(plain.replace(b"\n", b"\r\n")))
    study.make(settings({"arpa": "lm.arpa.gz"}), "build_language_model")
    assert (BUILT / "model.arpa").read_bytes() == plain
    said = " ".join(transcripts("validation")).lower().replace(".", "").split()
    assert read_json(BUILT / "facts.json")["unknown_share"] == said.count("fuß") / len(said)
    for content, message in [
        (plain[: plain.index(b"\\2-grams")], "KenLM cannot read lm.arpa"),
        (b"", "KenLM cannot read lm.arpa"),
        (b"Just text.\n", "KenLM cannot read lm.arpa"),
        (b"mmap lm http://kheafield.com/code format version 5\n\0\xff\xfe", "binary model"),
    ]:
        Path("lm.arpa").write_bytes(content)
        with pytest.raises(UserError, match=message):
            study.make(settings({"arpa": "lm.arpa"}), "build_language_model")


def test_a_language_without_spaces_gets_a_model_of_characters(study):
    random = np.random.default_rng(0)
    clips = [("".join(random.choice(list("猫犬山川空海"), 5)), spoken("alle hell", random)) for _ in range(20)]
    data = {"source": write_speech(Path("japanese"), clips), "language": "ja"}
    Path("news.txt").write_text("山と川。空と海。", encoding="utf-8")
    study.make(settings({"text": "news.txt"}, data=data), "build_language_model")
    assert words_of(BUILT) == set("山と川空海")
    assert read_json(BUILT / "facts.json")["sentences"] == 2
    write_arpa([["山川", "空海"]], 2, Path("words.arpa"))
    with pytest.raises(UserError, match="a model of words"):
        study.make(settings({"arpa": "words.arpa"}, data=data), "build_language_model")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (settings("news.txt"), "write {text: news.txt}"),
        (settings({}), "give either"),
        (settings({"text": "a", "arpa": "b"}), "give either"),
        (settings({"arpa": "a", "order": 3}), "used as it is"),
        (settings({"text": ["sample", "a"]}), "no other source"),
        (settings({"text": "a", "order": 7}), "less than or equal to 6"),
        (settings(TEXT) | {"data": {"source": {"test": "a"}}, "percent_sample": 0}, "tuned on validation"),
        (experiment("speech_seq2seq", evaluate={"language_model": TEXT}), "is for speech_ctc"),
    ],
)
def test_impossible_settings_are_refused(given, message):
    with pytest.raises(ValidationError, match=message):
        Experiment.model_validate(given)


@pytest.mark.slow
@pytest.mark.promise
def test_under_snakemake(project):
    project.configure(tiny=settings(TEXT), own=settings({"text": "sample"}))
    project.snakemake()
    assert {row["experiment"] for row in rows_of(SUMMARY) if row["value_greedy"]} == {"tiny", "own"}
    assert not project.planned()[0]
    project.configure(tiny=settings(TEXT | {"order": 2}), own=settings({"text": "sample"}))
    planned = project.planned()[0]
    rules = ("build_language_model", "evaluate", "evaluate_baseline", "train")
    assert [planned[rule] for rule in rules] == [1, 1, 1, 0]
