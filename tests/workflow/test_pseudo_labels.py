"""Model-labelled rows, on tiny real models."""

import shutil
import subprocess
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers

from snaketune.cli.check.models import check_model
from snaketune.cli.clean import plan_cleaning
from snaketune.config.experiment import Experiment
from snaketune.config.load import load_study, merged
from snaketune.labelling.pseudo_labels import leave_out_implausible, leave_out_least_confident
from snaketune.labelling.teacher import Teacher
from snaketune.planning.recovery import remove_stale_outputs
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.graph import Graph
from snaketune.workflow.paths import CACHE, REPORT, WORTH, ExperimentPaths
from snaketune.workflow.training_rows import training_pool, training_sample
from tests.speech_models import BUILDERS
from tests.text_models import CLASSES, build_encoder, class_of, write_table
from tests.tiny import WORDS, build_wav2vec2, experiment, spoken, write_speech
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
LABELS = PATHS.model_labelled(None) / "labels.csv"
TEXTS = [" ".join(words * 5) for words in product(WORDS[:7], repeat=2)]


@pytest.fixture
def study(project, monkeypatch):
    return InProcess(monkeypatch)


@pytest.fixture
def asked(monkeypatch):
    """The ids that any teacher was given."""
    ids, label = [], Teacher.label

    def noting(self, rows, piece, *others):
        ids.extend(rows.take(piece, ["id"])["id"].to_pylist())
        return label(self, rows, piece, *others)

    monkeypatch.setattr(Teacher, "label", noting)
    return ids


def run(study, **experiments):
    study.ran, study.launched = Counter(), Counter()
    study.graph = Graph(load_study([], {"experiments": experiments}).experiments)
    return study.perform(study.graph.job("report"))


def trained_on(study, name=NAME):
    params = study.graph.at_points("train", name)[-1].params
    return training_pool(params).take(training_sample(params)).to_pylist()


def classifier(teacher, **sections):
    Path("new.txt").write_text("\n".join(TEXTS) + "\n")
    lever = {"data": {"unlabelled": "new.txt"}, "train": {"pseudo_labels": {"teacher": teacher}}}
    return experiment("text_classification", **merged(lever, sections))


def speech(task, teacher, clips=28):
    random = np.random.default_rng(0)
    texts = [f"{first} {second}" for first, second in product(WORDS, repeat=2)]
    speakers = [f"s{number % 12}" for number in range(36)]
    manifest = write_speech(Path("corpus"), [(text, spoken(text, random)) for text in texts[:36]], who=speakers)
    for row, text in enumerate(texts[36 : 36 + clips]):
        Path(f"new/s{row % 15}").mkdir(parents=True, exist_ok=True)
        soundfile.write(f"new/s{row % 15}/{row}.wav", spoken(text, random), 16_000)
    columns = {"audio": "path", "text": "sentence", "speaker": "who"}
    data = {"source": manifest, "unlabelled": "new", "columns": columns, "test_size": 6, "validation_size": 3}
    return experiment(task, data=data, train={"steps": 1, "pseudo_labels": {"teacher": teacher}})


def without_language(settings):
    del settings["data"]["language"]
    return settings


def test_nothing_held_out_is_labelled_or_trained_on_and_a_small_sample_is_not_drowned(study, asked):
    settings = speech("speech_seq2seq", "materials/wav2vec2") | {"dataset_size": 2}
    shutil.copytree("corpus", "new/copies")
    Path("new/s99").mkdir()
    Path("new/s99/broken.wav").write_text("no audio")
    study.make(settings, "report")
    splits = {int(row["id"][:-4]): row["split"] for row in rows_of(PATHS.splits)}
    held_out = [number for number, split in splits.items() if split != "train"]
    speakers = {f"s{number % 12}" for number in held_out}
    allowed = {f"new/s{row % 15}/{row}.wav" for row in range(28) if f"s{row % 15}" not in speakers}
    allowed |= {f"new/copies/{number}.wav" for number in splits if number not in held_out}
    assert len(speakers) == 3 and sorted(asked) == sorted(allowed)

    kept = {row["id"]: row["model_label"] for row in rows_of(LABELS) if not row["left_out"]}
    rows, point = trained_on(study), PATHS.point_at("2", "100", "0")
    own = Counter(row["id"] for row in rows if row["id"] not in kept)
    assert own == {row["id"]: -(-len(kept) // 6) for row in rows_of(point.sample_ids)} and len(kept) > 6
    tokenizer = transformers.AutoTokenizer.from_pretrained("materials/whisper")
    for row in (row for row in rows if row["id"] in kept):
        assert row["audio"] == soundfile.read(row["id"], dtype="int16")[0].tobytes()
        assert tokenizer.decode(row["labels"][:-1]).strip() == kept[row["id"]]
    record = read_json(point.published.run)
    facts = record["model_labelled"]
    assert (record["train_examples"], facts["examples"], facts["read"]) == (2, len(kept), 65)
    assert facts["examples"] + sum(facts["left_out"].values()) == 65
    assert facts["left_out"]["same audio in validation or a test set"] == 9
    sentence = f"{len(kept)} of 65 unlabelled rows were trained on too, model-labelled by materials/wav2vec2."
    assert sentence in REPORT.read_text() and sentence in (point.model / "README.md").read_text()


def plain_ctc(wave):
    processor = transformers.AutoProcessor.from_pretrained("materials/wav2vec2")
    model = transformers.AutoModelForCTC.from_pretrained("materials/wav2vec2")
    best = model(**processor(wave, sampling_rate=16_000, return_tensors="pt")).logits[0].log_softmax(-1).max(-1)
    return best.values[best.indices != 0].mean().exp().item()


def plain_whisper(wave):
    extractor = transformers.AutoFeatureExtractor.from_pretrained("materials/whisper")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("materials/whisper", dtype=torch.float32)
    features = extractor(wave, sampling_rate=16_000, return_tensors="pt").input_features
    tokens = model.generate(features, language="de", return_dict_in_generate=True).sequences
    by_token = model(features, decoder_input_ids=tokens[:, :-1]).logits.log_softmax(-1).gather(-1, tokens[:, 1:, None])
    by_token = by_token.flatten()[3:]
    return (by_token if tokens[0, -1] == model.config.eos_token_id else by_token[0]).mean().exp().item()


@pytest.mark.parametrize(("teacher", "plain"), [("wav2vec2", plain_ctc), ("whisper", plain_whisper)])
def test_confidence_is_that_of_plain_transformers(study, teacher, plain):
    study.make(speech("speech_ctc", f"materials/{teacher}", clips=6), "pseudo_label")
    for row in rows_of(LABELS):
        assert float(row["confidence"]) == pytest.approx(plain(soundfile.read(row["id"])[0]), abs=2e-4)


@pytest.mark.parametrize("family", ["parakeet", "canary"])
def test_other_families_teach_too(study, family):
    BUILDERS[family](Path(family))
    study.make(speech("speech_ctc", family, clips=6), "pseudo_label")
    assert all(0 < float(row["confidence"]) < 1 for row in rows_of(LABELS))


def test_labels_are_made_once_outlive_a_failure_and_follow_edits(study, asked, monkeypatch):
    teacher = build_encoder(Path("teacher"), classes=["Thing", "Animal", "Other"])
    one = classifier(teacher, percent_sample=[0.5, 1])
    write_table(Path("public.csv"), ["text", "label"], [(f"{text} alle", class_of(text)) for text in TEXTS[:20]])
    config = {
        "plain": merged(one, {"train": {"pseudo_labels": None}}),
        "one": one,
        "two": {"extends": "one", "percent_sample": 1, "data": {"always": "public.csv"}},
    }
    label = Teacher.label
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Teacher, "label", lambda *given: 1 / 0 if asked else label(*given))
        run(study, **config)
    plan_cleaning(Graph(study.graph.experiments), False, False).carry_out()
    run(study, **config)
    assert len(asked) == len(set(asked)) == len(TEXTS)
    assert {row["experiment"] for row in rows_of(WORTH)} == {"one", "two"}
    assert not run(study, **config).ran

    labels = rows_of(ExperimentPaths("one").model_labelled(None) / "labels.csv")
    answers = transformers.pipeline("text-classification", teacher, device="cpu")(TEXTS)
    assert [row["model_label"] for row in labels] == [answer["label"].lower() for answer in answers]
    assert [float(row["confidence"]) for row in labels] == pytest.approx([each["score"] for each in answers], abs=1e-4)
    kept = {row["id"]: row["model_label"] for row in labels if not row["left_out"]}
    rows = trained_on(study, "two")
    assert {row["id"]: CLASSES[row["labels"][0]] for row in rows if row["id"].startswith("new.txt")} == kept
    record = read_json(ExperimentPaths("two").point_at("all", "100", "0").published.run)
    assert (record["train_examples"], record["always_examples"], len(rows)) == (79, 20, 99 + len(kept))

    tested = next(row["id"] for row in rows_of(ExperimentPaths("one").splits) if row["split"] == "test")
    line = Path("materials/classes.csv").read_text().splitlines()[int(tested.rpartition(":")[2]) - 1]
    Path("new.txt").write_text("\n".join([*TEXTS, line.partition(",")[0].capitalize() + "!"]) + "\n")
    assert not run(study, **config).launched and len(asked) == len(TEXTS)
    Path("new.txt").write_text("\n".join([*TEXTS, *(f"alle {text} alle" for text in TEXTS[:9])]) + "\n")
    ran = run(study, **config).ran
    assert ran == {"read_unlabelled": 2, "pseudo_label": 2, "train": 3, "evaluate": 3, "report": 1}
    assert len(asked) == len(TEXTS) + 9 and study.launched["training"] == 3

    plan_cleaning(study.graph, False, False).carry_out()
    assert not run(study, **config).ran and list(CACHE.glob("pseudo_label/*/*.parquet"))
    run(study, plain=config["plain"], one=config["plain"])
    assert "model_labelled" not in read_json(ExperimentPaths("one").point_at("all", "100", "0").published.run)
    plan_cleaning(study.graph, True, False).carry_out()
    assert not list(Path("results").glob("**/labels.csv")) and not list(CACHE.glob("pseudo_label/*/*.parquet"))


def test_a_points_own_teacher_is_the_training_of_the_experiment_without_the_key(study):
    own = classifier("self", dataset_size=[20, 40], train={"learning_rate": "auto"})
    plain = merged(own, {"train": {"pseudo_labels": None}})
    paid = run(study, own=own).launched["training"]
    study.perform(study.graph.job("summary"))
    trials = rows_of(ExperimentPaths("own").trials)
    assert len(trials) == paid and {row["train.pseudo_labels"] for row in trials} == {"null", ""}
    assert not run(study, own=own, plain=plain).launched["training"]
    confidences = []
    for size in ("20", "40"):
        teacher, student = (ExperimentPaths(name).point_at(size, "100", "0") for name in ("plain", "own"))
        answers = transformers.pipeline("text-classification", str(teacher.model), device="cpu")(TEXTS)
        confidences.append([float(row["confidence"]) for row in rows_of(student.model_labelled / "labels.csv")])
        assert confidences[-1] == pytest.approx([answer["score"] for answer in answers], abs=1e-4)
        taught, learnt = read_json(teacher.published.run), read_json(student.published.run)
        assert taught["weights_hash"] != learnt["weights_hash"] and learnt["train_examples"] == int(size)
        assert sum(learnt["classes"].values()) == int(size)
        assert "model_labelled" not in taught and not taught["settings"]["train"]["pseudo_labels"]
    assert confidences[0] != confidences[1]


@pytest.mark.parametrize(
    ("make", "message", "shows_in_config"),
    [
        (lambda: classifier("materials/bert"), "has no head for classes", True),
        (lambda: classifier(build_encoder(Path("t"), ["yes", "no"])), "has the classes yes, no, and the", False),
        (lambda: classifier(build_encoder(Path("t"), [*CLASSES, "plant"])), "has the classes", False),
        (lambda: speech("speech_ctc", "materials/bert", 3), "cannot label these rows", True),
        (lambda: speech("speech_ctc", build_wav2vec2(Path("t"), head=False), 3), "cannot label these rows", True),
        (lambda: without_language(speech("speech_ctc", "materials/whisper", 3)), "has to be told the language", False),
    ],
)
def test_an_unfit_teacher_is_refused_before_any_training(study, make, message, shows_in_config):
    settings = make()
    with pytest.raises(UserError, match=message):
        study.make(settings, "report")
    assert not study.launched["training"]
    if shows_in_config:
        with pytest.raises(UserError, match=message):
            check_model(NAME, study.experiment, False)


@pytest.mark.parametrize(
    ("folder", "stage"),
    [("clips", "read_unlabelled"), ("SPEAKER{:04}", "read_unlabelled"), ("SPEAKER{:04}", "choose_to_label")],
)
def test_speakers_who_are_named_otherwise_than_in_the_corpus_stop_the_run(study, folder, stage):
    settings = merged(speech("speech_ctc", "self"), {"train": {"pseudo_labels": None}} if "choose" in stage else {})
    for clip in list(Path("new").glob("*/*.wav")):
        target = Path("other", folder.format(int(clip.parent.name[1:])), clip.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        clip.rename(target)
    settings["data"]["unlabelled"] = "other"
    with pytest.raises(UserError, match=r"(?s)may be by held-out speakers.*unlabelled_speakers"):
        study.make(settings, stage)
    settings["data"]["skip_checks"] = [*settings["data"].get("skip_checks", []), "unlabelled_speakers"]
    study.make(settings, stage)


def test_a_labelled_batch_leaves_the_rows_that_a_model_labels_as_they_were(study):
    settings = classifier("self")
    study.make(settings, "audit", "read_unlabelled")
    before = (PATHS.unlabelled / "rows.arrow").read_bytes()
    Path("splits.csv").write_bytes(PATHS.splits.read_bytes())
    Path("batch.csv").write_text("text,label\n" + "".join(f"{text},{class_of(text)}\n" for text in TEXTS[:5] * 2))
    settings["data"] |= {"source": [settings["data"]["source"], "batch.csv"], "splits": "splits.csv"}
    study.make(settings, "audit", "read_unlabelled")
    assert len(read_json(PATHS.audit)["batches"]) == 2
    assert (PATHS.unlabelled / "rows.arrow").read_bytes() == before


def test_labels_go_with_the_key_that_asked_for_them(study):
    settings = classifier("self", dataset_size=20, train={"steps": 1})
    run(study, tiny=settings)
    labels = PATHS.point_at("20", "100", "0").model_labelled
    assert not remove_stale_outputs(study.graph, [NAME]) and labels.exists()
    run(study, tiny=merged(settings, {"train": {"pseudo_labels": None}, "data": {"unlabelled": None}}))
    assert not remove_stale_outputs(study.graph, [NAME]) and not labels.exists()


def test_the_key_needs_unlabelled_rows():
    with pytest.raises(ValueError, match=r"needs data\.unlabelled"):
        Experiment.model_validate(experiment("speech_ctc", train={"pseudo_labels": {"teacher": "self"}}))


@pytest.mark.parametrize(("seconds_a_row", "expected"), [(0.01, [16, 33]), (6, [16, 20, 13]), (60, [16, 16, 16, 1])])
def test_a_kill_costs_about_two_minutes_of_labelling(study, monkeypatch, seconds_a_row, expected):
    pieces, label = [], Teacher.label

    def timed(self, rows, piece, *others):
        pieces.append(len(piece))
        return label(self, rows, piece, *others)[0], seconds_a_row * len(piece)

    monkeypatch.setattr(Teacher, "label", timed)
    study.make(classifier(build_encoder(Path("teacher"), classes=list(CLASSES))), "pseudo_label")
    assert pieces == expected


def test_the_filters():
    from pyarrow import array

    from snaketune.data.prepare.hashing import hash_texts

    heard = [
        ("We call it a bear.", 2, 0.9, None),
        ("No, no, no, he said.", 2, 0.8, None),
        ("Kate loves China.", 2, 0.5, "low confidence"),
        ("Mark is going to see it.", 2, 0.99, "text also in validation or a test set"),
        ("Thank you. Thank you. Thank you. Thank you.", 4, 0.99, "loop"),
        ("...", 2, 0.99, "no words"),
        ("You.", 9, 0.99, "speech rate"),
        ("Please subscribe to the channel.", 0.5, 0.99, "speech rate"),
    ]
    labels = [
        {"model_label": text, "length": seconds, "confidence": confidence, "left_out": None, "key": 0}
        for text, seconds, confidence, _ in heard
    ]
    leave_out_implausible(labels, set(hash_texts(array(["mark is going to see it"]))[1].tolist()))
    leave_out_least_confident(labels, 0.6, by_class=False)
    assert [label["left_out"] for label in labels] == [reason for *_, reason in heard]
    given = [("a", 0.9), ("a", 0.8), ("b", 0.6), ("b", 0.5)]
    labels = [{"model_label": name, "confidence": sure, "left_out": None, "key": 0} for name, sure in given]
    leave_out_least_confident(labels, 0.5, by_class=True)
    assert [label["confidence"] for label in labels if not label["left_out"]] == [0.9, 0.6]


@pytest.mark.slow
def test_both_kinds_of_teacher_under_snakemake_on_two_ranks(project):
    def snaketune(*arguments):
        command = [sys.executable, "-c", "from snaketune.cli.commands import main; main()", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    named = classifier(build_encoder(Path("teacher"), classes=CLASSES))
    project.configure(named=named, own=classifier("self") | {"gpus": 2})
    estimate = snaketune("check", "--estimate", "--gpus", "2")
    assert "  teacher  " in estimate and not list(CACHE.glob("train/*"))
    project.snakemake(gpus=2)
    for name, point in (("named", None), ("own", Experiment.model_validate(named).points[0])):
        assert len(rows_of(ExperimentPaths(name).model_labelled(point) / "labels.csv")) == len(TEXTS)
    assert "4 done" in snaketune("status")
    assert not project.planned(gpus=2)[0]
    assert not {"pseudo_label", "self_label", "train"} & set(
        project.planned("--configfile", "results/config.lock.yaml", gpus=2)[0]
    )
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{next(Path().glob('**/mlflow.db'))}")
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert {run.info.status for run in runs} == {"FINISHED"}
    taught = [run.data for run in runs if run.data.metrics.get("model_labelled_examples")]
    assert {data.params["train.pseudo_labels.teacher"] for data in taught} == {"teacher", "self"}
