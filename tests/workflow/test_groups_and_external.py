import csv
import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile

from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.paths import REPORT, ExperimentPaths
from tests.tiny import WORDS, experiment, spoken, write_speech
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
MANIFEST = Path("corpus/manifest.csv")
ACCENTS = ["north", " North", "=south", "<b>west</b>", ""]


@pytest.fixture
def study(project, monkeypatch):
    random = np.random.default_rng(1)
    texts = list(dict.fromkeys(" ".join(random.choice(WORDS, 3)) for _ in range(30)))
    ids, accents = [f"-{number:03}" for number in range(len(texts))], ACCENTS * 6
    write_speech(MANIFEST.parent, [(text, spoken(text, random)) for text in texts], id=ids, Accent=accents)
    return InProcess(monkeypatch)


def settings(**evaluate):
    data = {"source": str(MANIFEST), "test_size": 20, "validation_size": 2}
    return experiment("speech_ctc", data=data, train={"steps": 1}, evaluate=evaluate)


def vendors_texts():
    """By id, in normalized form: references, and hypotheses with errors of each kind."""
    sentences = {f"'{row['id']}": row["sentence"].lower().rstrip(".") for row in rows_of(MANIFEST)}
    said = {row["id"]: sentences[row["id"]] for row in rows_of(PATHS.test_list)}
    spoil = [str, lambda text: text.replace("e", "x", 1), lambda text: f"{text} und so", lambda _: "", str]
    return said, {name: spoil[place % 5](text) for place, (name, text) in enumerate(said.items())}


def write_table(name, rows, header=("id", "hypothesis"), **how):
    with Path(name).open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, **how).writerows([header, *rows])


def test_groups_and_another_system_are_scored_as_jiwer_does_without_running_a_model(study):
    study.make(settings(), "report")
    said, heard = vendors_texts()
    write_table("vendor.csv", [(name, f"{text.title()}!") for name, text in reversed(heard.items())])
    asked = settings(by="accent", external={"vendor": "vendor.csv"})
    assert study.make(asked, "report").ran == {"list_test": 1, "score_external": 1, "report": 1}

    metrics = read_json(PATHS.external / "vendor/metrics.json")
    assert 0 < metrics["wer"] == pytest.approx(jiwer.wer(list(said.values()), list(heard.values())))
    assert metrics["cer"] == pytest.approx(jiwer.cer(list(said.values()), list(heard.values())))
    point = PATHS.point_at("all", "100", "0")
    compared = read_json(PATHS.forecast)["external"]["vendor"]
    assert compared["difference"]["value"] == pytest.approx(read_json(point.metrics)["wer"] - metrics["wer"], abs=1e-5)
    assert compared["verdict"] == "worse"
    assert "System: vendor" in PATHS.curve.read_text()

    accents = {row["id"]: row["Accent"].strip().lower() for row in rows_of(MANIFEST)}
    folders = {"0": PATHS.baseline.root, "1": point.root, "": PATHS.external / "vendor"}
    groups = rows_of(PATHS.groups)
    assert len(groups) == 3 * 4
    assert "'=south" in {group["group"] for group in groups}
    for group in groups:
        rows = rows_of(folders[group["percent_sample"]] / "predictions.csv")
        own = [row for row in rows if accents[row["id"].lstrip("'")] == group["group"].lstrip("'").lower()]
        expected = jiwer.wer(*([row[f"{side}_normalized"] for row in own] for side in ("reference", "hypothesis")))
        assert (int(group["clips"]), float(group["value"])) == (len(own), pytest.approx(expected))
        assert float(group["low"]) <= float(group["value"]) <= float(group["high"])
    assert "&lt;b&gt;west" in REPORT.read_text()
    assert "<b>west" not in REPORT.read_text()

    assert not study.make(asked, "report").ran
    write_table("vendor.csv", said.items())
    MANIFEST.write_text(MANIFEST.read_text().replace("=south", "east"))
    assert not study.make(asked, "report").launched
    assert read_json(PATHS.forecast)["external"]["vendor"]["score"]["value"] == 0
    assert "east" in {group["group"] for group in rows_of(PATHS.groups)}
    study.make(settings(), "report")
    assert not PATHS.groups.exists()
    assert "vendor" not in REPORT.read_text()


def test_the_list_names_the_audio_and_a_system_may_answer_by_file(study):
    study.make(settings(), "list_test", "copy_test_audio")
    listed, (said, heard) = rows_of(PATHS.test_list), vendors_texts()
    assert len(listed) == 20
    assert not any(word in PATHS.test_list.read_text() for word in WORDS)
    for row in listed:
        original, copy = soundfile.read(row["audio"])[0], soundfile.read(PATHS.test_audio / row["clip"])[0]
        assert np.array_equal(original, copy)
        assert float(row["seconds"]) == len(original) / 16_000
    write_table(
        "path.tsv", [(row["audio"], heard[row["id"]]) for row in listed], ("File", "Hypothesis"), delimiter="\t"
    )
    write_table("clip.csv", [(row["clip"], heard[row["id"]]) for row in listed] + [("other", "x")], delimiter=";")
    lines = (json.dumps({"id": name.lstrip("'"), "hypothesis": text or None}) for name, text in heard.items())
    Path("id.jsonl").write_text("\n".join(lines))
    files = {Path(name).stem: name for name in ("path.tsv", "clip.csv", "id.jsonl")}
    study.make(settings(external=files), "score_external")
    rates = [read_json(PATHS.external / name / "metrics.json")["wer"] for name in files]
    assert rates == [pytest.approx(jiwer.wer(list(said.values()), list(heard.values())))] * 3


def test_what_cannot_be_scored_is_refused(study):
    study.make(settings(), "list_test")
    rows = list(vendors_texts()[1].items())
    for table, header, message in [
        ([*rows[1:], ("7", "")], ("id", "hypothesis"), f"lacks 1 of the 20 clips.*{rows[0][0][1:]}.*such as 7"),
        ([*rows, (rows[0][0], "else")], ("id", "hypothesis"), "two different transcripts"),
        ([(*rows[0], "stray"), *rows[1:]], ("id", "hypothesis"), "row 1: more cells than columns"),
        (rows, ("id", "sentence"), "named id and hypothesis"),
        ([], (), "named id and hypothesis"),
    ]:
        write_table("vendor.csv", table, header)
        with pytest.raises(UserError, match=message):
            study.make(settings(external={"vendor": "vendor.csv"}), "score_external")
    with pytest.raises(UserError, match=r"columns are: path, sentence, id, Accent\..*Accent"):
        study.make(settings(by=["Acent"]), "list_test")
    with pytest.raises(UserError, match="no test clip has a value"):
        study.make(settings(by=["speaker"]), "list_test")


@pytest.mark.slow
def test_under_snakemake(study, project):
    project.configure(tiny=settings() | {"percent_sample": 0})
    project.snakemake(str(PATHS.test_list), str(PATHS.test_audio))
    write_table("vendor.csv", vendors_texts()[1].items())
    project.configure(tiny=settings(by=["accent"], external={"vendor": "vendor.csv"}) | {"percent_sample": 0})
    assert "points behind vendor" in " ".join(project.snakemake().split())
    assert PATHS.groups.exists()
    assert not project.planned()[0]
    project.configure(tiny=settings() | {"percent_sample": 0})
    project.snakemake()
    assert not PATHS.external.exists()
