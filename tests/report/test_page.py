import shutil
from xml.etree import ElementTree

import pytest

from snaketune.pipeline.paths import REPORT, SUMMARY
from tests.report.studies import FIVE_SIZES, Study, publish

MARKUP = "<script>document.title = 'ran'</script><img src=x> =1+1"
CROWDED_TABLES = """() => {
    const tables = [...document.querySelectorAll(".columns table")];
    const apart = (a, b) => a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top;
    const overlaps = (a, b) => a !== b && !apart(a.getBoundingClientRect(), b.getBoundingClientRect());
    return tables.filter(a => a.offsetWidth > a.parentNode.clientWidth + 1 || tables.some(b => overlaps(a, b))).length;
}"""
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser.new_page()
        browser.close()


def test_the_page_in_a_browser(page):
    def marked_up(row, clip):
        if row:
            return {"speaker": f"{row % 4}{'0' * 127}"}  # as long as Common Voice's
        return {"reference": MARKUP, "hypothesis": f"{MARKUP} {'x ' * 40}", "speaker": f'">{MARKUP}'}

    speech = Study("speech", config={"percent_sample": FIVE_SIZES}).finish(edit=marked_up)
    text = Study("text", "causal_lm", {"evaluate": {"prompts": [MARKUP]}}).finish()
    publish(speech.add_audio().add_audit(note=MARKUP), text)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(REPORT.resolve().as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [REPORT.resolve().as_uri()]
    assert page.locator(".answer p").first.inner_text().startswith("Trained on 1,600 clips")
    assert page.locator("script, img:not([alt])").count() == 0
    for place in (".clip", "#speech ul", "#text .prompts"):
        assert MARKUP in page.locator(place).first.inner_text()
    assert "=1+1" not in SUMMARY.read_text()

    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert page.locator(".clip del").count() > 0
    play = "async audio => { await audio.play(); return audio.duration }"
    assert page.locator("audio").first.evaluate(play) == pytest.approx(2, abs=0.2)

    page.get_by_text("Every point (5)").click()
    assert page.locator("#speech .points tbody tr:visible").count() == 5
    links = "[...document.links].every(link => document.getElementById(link.hash.slice(1)))"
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
