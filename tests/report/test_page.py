import base64
import csv
import io
import os
import re
from contextlib import chdir
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

from snaketune.report.render.audio import write_copy_with_audio
from snaketune.report.render.charts import loss_curves
from snaketune.utils.files import read_json
from snaketune.workflow.paths import CONFIG_LOCK, REPORT, SUMMARY, ExperimentPaths
from tests.report.studies import FIVE_SIZES, IMPROVING, Study, publish, searched

MARKUP = "<script>document.title = 'ran'</script><img src=x> =1+1"
CROWDED_TABLES = """() => {
    const tables = [...document.querySelectorAll(".columns table")];
    const apart = (a, b) => a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top;
    const overlaps = (a, b) => a !== b && !apart(a.getBoundingClientRect(), b.getBoundingClientRect());
    return tables.filter(a => a.offsetWidth > a.parentNode.clientWidth + 1 || tables.some(b => overlaps(a, b))).length;
}"""


@pytest.fixture(scope="module")
def study_folder(tmp_path_factory):
    """Two experiments on one test set, with seeds, a target, dropped rows and a warning between them."""
    with chdir(tmp_path_factory.mktemp("study")):
        config = {"percent_sample": FIVE_SIZES, "seed": [0, 1], "target": 0.16, "price_per_hour": 80}
        warning = {"message": "Many transcripts hold tags.", "examples": ["clip3: [noise] hold"], "setting": None}
        whisper = (
            Study("whisper", config=config, test_rows=200)
            .finish(searched([1e-5, 1e-4, 3e-5]))
            .add_audit(warnings=[warning])
        )
        config = {"percent_sample": FIVE_SIZES[2:], "data": {"source": "demo:radio_calls"}}
        ctc = Study("wav2vec2_base", "speech_ctc", config, test_rows=200)
        ctc.with_levels([0.42, 0.33, 0.27], losses=IMPROVING).add_audit(read=1800, filtered={}, rejected={})
        for scored in Path().rglob("scored.json"):
            os.utime(scored, (1e9, 1e9))
        publish(whisper, ctc)
        return Path.cwd()


@pytest.fixture
def report(page, study_folder):
    page.goto((study_folder / REPORT).as_uri())
    return page


def unfold(page, selector):
    page.locator(selector).evaluate_all("folds => folds.forEach(fold => fold.open = true)")


def test_the_page_opens_with_the_verdicts_and_their_warnings(report, study_folder):
    content = read_json(study_folder / "results/whisper/forecast.json")
    first, second = (row.inner_text() for row in report.locator(".verdicts tbody").all())
    assert report.locator(".badge").all_inner_texts() == ["Yes", "Unknown"]
    for said in (content["summary"], content["target_cost"]["sentence"], content["next_step"], "clip3: [noise] hold"):
        assert said in first
    assert "train: {epochs: auto}" in second and "no forecast" in second
    assert re.search(r"gain \S+% to \S+%", report.locator(".verdicts .figure").nth(1).inner_text())
    assert re.fullmatch(r"The learning rate chosen was 3e-05 .* its limits\.", report.locator(".choices").inner_text())
    assert ["synthetic data" in row for row in (first, second)] == [False, True]
    assert report.locator("nav").bounding_box()["y"] < 800
    assert report.locator("nav a").all_inner_texts() == ["Experiments compared", "whisper", "wav2vec2_base", "Methods"]
    assert report.evaluate("document.body.scrollHeight") < 4500


def test_a_flag_opens_its_folded_diagnosis(report):
    assert not report.locator(".diagnoses").is_visible()
    report.locator(".flags a").click()
    assert report.locator(".diagnoses").is_visible()


def test_the_page_says_where_its_results_come_from(report):
    assert report.locator("time").inner_text() == "2001-09-09"
    assert report.get_by_role("link", name="config.lock.yaml").evaluate("link => link.href").endswith(str(CONFIG_LOCK))
    unfold(report, ".fold")
    whisper, ctc = (report.locator(f"#{name}").inner_text() for name in ("whisper", "wav2vec2_base"))
    for said in ("3 dropped", "missing audio (2)", "3 epochs, batches of 16", "price_per_hour: 80", "2 trainings"):
        assert said in whisper
    assert ", 0 dropped" in ctc
    assert "demo:radio_calls" in ctc


def test_a_change_has_a_direction_or_a_sign_but_not_both(report):
    changes = report.locator("td:has(.better, .worse)").all_text_contents()
    assert len(changes) > 10
    for change in changes:
        size, least, most = re.fullmatch(r"\s*(\S+) points \w+\s+(\S+) to (\S+)\s*", change).groups()
        assert 0 <= float(least) <= float(size) <= float(most)


def test_a_figure_has_a_title_a_legend_and_files(report, study_folder):
    figure, compared = report.locator("#whisper figure").first, report.locator("figure").first

    def saved(of, kind):
        with report.expect_download() as download:
            of.get_by_role("link", name=kind).click()
        assert download.value.suggested_filename.endswith(f".{kind.lower()}")
        return download.value.path().read_bytes()

    assert saved(figure, "PDF").startswith(b"%PDF")
    assert imread(io.BytesIO(saved(figure, "PNG"))).shape[1] == 1200
    rows = list(csv.DictReader(saved(compared, "CSV").decode().splitlines()))
    assert [row["kind"] for row in rows] == [
        "baseline",
        *["measured"] * 5,
        *["forecast"] * 2,
        *["measured"] * 3,
    ]
    assert rows[-1]["note"] == "owner/model · 200 test clips · synthetic data · undertrained"
    assert float(rows[6]["high"]) == read_json(study_folder / "results/whisper/forecast.json")["at_double"]["high"]
    for of, labels in (
        (figure, ["whisper: test WER by", "owner/model · 200 test clips -->", "Single seeds", "Target"]),
        (compared, ["whisper", "wav2vec2_base (undertrained)", "owner/model · 200 test clips · synthetic data"]),
    ):
        drawing = base64.b64decode(of.locator("img").get_attribute("src").partition(",")[2]).decode()
        assert all(f"<!-- {label}" in drawing for label in [*labels, "Forecast's 95% band"])


def test_on_a_phone_labels_are_legible_and_test_scores_in_view(report):
    report.set_viewport_size({"width": 390, "height": 800})
    unfold(report, "details")
    # A chart's smallest letters are 12 px at its natural width.
    report.wait_for_function(
        "[...document.images].every(image => 12 * image.width / image.naturalWidth > 11)", timeout=5000
    )
    assert report.evaluate("document.documentElement.scrollWidth") <= 390
    for heading in report.get_by_role("columnheader", name=re.compile("Test WER|Against whisper")).all():
        box = heading.bounding_box()
        assert box["x"] + box["width"] <= 390


def test_on_a_phone_a_table_keeps_its_first_column_and_shows_that_it_scrolls(report):
    report.set_viewport_size({"width": 390, "height": 800})
    unfold(report, "details")
    frame = report.locator("#whisper .scroll:has(.sizes)")
    name = frame.locator("tbody th").last

    def brightness_of_right_edge():
        return np.median(imread(io.BytesIO(frame.screenshot()))[:, -3, :3])

    assert brightness_of_right_edge() < 0.85
    left = name.bounding_box()["x"]
    assert frame.evaluate("frame => { frame.scrollLeft = 9999; return frame.scrollLeft }") > 100
    assert name.bounding_box()["x"] == pytest.approx(left, abs=1)
    assert brightness_of_right_edge() > 0.98


def test_the_loss_chart_marks_the_return_to_the_best_weights():
    study = Study("speech", config={"model": "owner/$a_$"}).finish(stopped_early=True)
    assert b"Back to best" not in loss_curves(study.findings().curve).files["svg"]
    watched = [
        {"step": step, "loss": 1 / step, "validation_loss": loss, "validation_token_error_rate": loss / 10}
        for step, loss in enumerate([3, 2, 2.1, 2.4, 1.9], start=1)
    ]
    watched[3]["returned_to_step"] = 2
    study.write_history(study.settings.points[0], watched)
    drawing = loss_curves(study.findings().curve).files["svg"].decode()
    assert "Back to best weights" in drawing and "token error rate" in drawing and "Validation WER" not in drawing
    assert drawing.count("stroke-dasharray") == 3  # in each panel of validation, and in the legend


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_the_page_and_its_charts_follow_the_colour_scheme(report, scheme, is_dark):
    report.emulate_media(color_scheme=scheme)
    for part in (".verdicts", "#whisper img"):
        pixels = imread(io.BytesIO(report.locator(part).first.screenshot()))[..., :3]
        assert (np.median(pixels) < 0.2) == is_dark
        assert np.ptp(pixels) > 0.7


def test_print_shows_what_is_folded_and_hides_no_row(report):
    last_row = report.locator("#whisper .points tbody tr").last
    assert not last_row.evaluate("row => row.checkVisibility()")
    report.emulate_media(media="print", color_scheme="dark")
    assert last_row.evaluate("row => row.checkVisibility()")
    assert report.evaluate(
        "[...document.querySelectorAll('th')].every(th => getComputedStyle(th).position == 'static')"
    )
    assert report.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_the_page_in_a_browser(page):
    def marked_up(row, clip):
        if row:
            return {"speaker": f"{row % 4}{'0' * 127}"}  # as long as Common Voice's
        return {"reference": MARKUP, "hypothesis": f"{MARKUP} {'x ' * 40}", "speaker": f'">{MARKUP}'}

    speech = Study("speech", config={"percent_sample": FIVE_SIZES}).finish(edit=marked_up)
    text = Study("text", "causal_lm", {"evaluate": {"prompts": [MARKUP]}}).finish()
    warning = {"message": MARKUP, "examples": [MARKUP], "setting": MARKUP}
    publish(speech.add_audio().add_audit(note=MARKUP, warnings=[warning]), text)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(REPORT.resolve().as_uri())

    assert [url for url in requests if not (url.startswith("data:") or "/work/clips/" in url)] == [
        REPORT.resolve().as_uri()
    ]
    assert page.locator(".headline").first.inner_text().startswith("Trained on 1,600 clips")
    unfold(page, ".fold")
    assert page.locator("script, img:not([alt])").count() == 0
    for place in (".clip", ".warning p", ".warning li", ".warning pre", "#speech ul", "#text .prompts"):
        assert MARKUP in page.locator(place).first.inner_text()
    assert "=1+1" not in SUMMARY.read_text()

    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert page.locator(".clip del").count() > 0
    play = "async audio => { await audio.play(); return audio.duration }"
    assert page.locator("audio").first.evaluate(play) == pytest.approx(2, abs=0.2)

    page.get_by_text("Every point (5)").click()
    assert page.locator("#speech .points tbody tr:visible").count() == 5
    links = "[...document.links].filter(link => link.hash).every(link => document.getElementById(link.hash.slice(1)))"
    assert page.evaluate(links)
    assert page.locator(".columns table").count() == 3
    for width in (1400, 1100, 950, 700):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CROWDED_TABLES) == 0, f"at {width} px"
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_letters_stand_in_where_no_word_is_confused_twice():
    study = Study("twi", test_rows=3)
    said = ["ɛnte", "kɛse", "dɛn"]
    study.score(None, edit=lambda row, clip: {"reference": said[row], "hypothesis": said[row].replace("ɛ", "e")})
    html = publish(study)
    assert "Most confused words" not in html
    assert '<td dir="auto">ɛ</td><td dir="auto">e</td><td>3</td>' in html


def test_each_experiment_has_a_page_of_its_own_without_links_for_mlflow(study_folder):
    with chdir(study_folder):
        text = ExperimentPaths("wav2vec2_base").report.read_text()
    assert 'id="answer.wav2vec2_base"' in text and 'id="answer.whisper"' not in text and "<a " not in text


def test_the_same_results_give_the_same_bytes():
    study = Study("speech", config={"percent_sample": FIVE_SIZES, "target": 0.3}).finish().add_audio()
    assert publish(study) == publish(study)
    assert study.forecast()["at_double"]["value"] < study.results().points[-1].metrics["wer"]
    assert ElementTree.parse(study.paths.curve).getroot().tag.endswith("svg")


def test_what_is_finished_is_reported():
    only_baseline, one_clip = (
        Study("untouched", "causal_lm"),
        Study("japanese", config=_japanese(), test_rows=1),
    )
    only_baseline.score(None)
    one_clip.score(one_clip.settings.points[0])
    html = publish(only_baseline, one_clip, Study("nothing"))
    assert "Untouched, the model has a perplexity of" in html
    assert "has a CER of" in html
    assert "too little test data for an interval" in html
    assert "No model has been scored" in html
    assert only_baseline.forecast()["at_double"] is None


def test_a_forecast_of_other_data_does_not_stay():
    old = Study("text", "causal_lm")
    old.score(None)
    publish(old)
    publish(Study("text", "causal_lm", {"data": {"source": "another"}}))
    assert not old.paths.forecast.exists()
    assert not old.paths.curve.exists()


def _japanese():
    return {"data": {"source": "corpus", "language": "ja"}}


def test_no_page_holds_a_voice_unasked():
    publish(speech := Study("speech", config={"percent_sample": FIVE_SIZES}).finish().add_audio())
    assert "<audio" in REPORT.read_text() and "data:audio" not in REPORT.read_text()
    assert "<audio" not in speech.paths.report.read_text()  # This one goes to MLflow.


def test_a_copy_with_audio_plays_elsewhere(page, tmp_path):
    publish(Study("speech", config={"percent_sample": FIVE_SIZES}).finish().add_audio())
    write_copy_with_audio(copy := tmp_path / "elsewhere" / "page.html")
    page.goto(copy.as_uri())
    play = "async audio => { await audio.play(); return audio.duration }"
    assert page.locator("audio").first.evaluate(play) == pytest.approx(2, abs=0.2)
