import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.config.load import load_study
from snaketune.report.render.terminal import print_verdicts
from snaketune.store.rows import SPEECH_SCHEMA, row_writer
from snaketune.tracking.descriptions import of_experiment
from snaketune.utils.files import read_json, write_json
from snaketune.workflow.paths import WORTH
from tests.report.studies import FIVE_SIZES, Study, publish, true_wer

SPLIT = {"rows": 300, "hours": 1, "speakers": None, "top_speaker_share": None, "lengths": None}


def study(name, multiple=1, on_validation=None, **config):
    """Its points score as the true curve does at a multiple of their rows."""
    made = Study(name, config={"percent_sample": FIVE_SIZES, "price_per_hour": 100} | config, test_rows=400)
    for point in made.settings.points:
        rows, folder = point.sample_size(1600), made.paths.point(point)
        made.score(point, level=true_wer(rows * multiple))
        write_json(folder.scored, read_json(folder.scored) | {"seconds": 10 * multiple})
        wer, random = true_wer(rows * (on_validation or multiple)), np.random.default_rng([len(name), rows])
        heard = [" ".join(np.where(random.random(20) < wer, "no", "yes")) for _ in range(300)]
        clip = {"speaker": None, "seconds": 1.0, "reference": "yes " * 20, "hit_length_cap": False}
        records = [clip | {"id": str(row), "hypothesis": text} for row, text in enumerate(heard)]
        pq.write_table(pa.Table.from_pylist(records), folder.validation_records)
        write_json(folder.published.run, read_json(folder.published.run) | {"validation": {"wer": wer, "loss": 2}})
    return made.add_audit()


def test_a_better_model_is_priced_in_labels_and_is_the_one_recommendation(capsys):
    studies = [study("tiny"), study("base", 4, percent_sample=[0.125, 1]), study("useless", percent_sample=1)]
    page = publish(*studies)
    rows = {(row["experiment"], row["train_examples"]): row for row in csv.DictReader(WORTH.read_text().splitlines())}
    assert list(rows) == [("base", "200"), ("base", "1600"), ("useless", "1600")]
    for row, truth in zip(rows.values(), (4, 4, 1), strict=True):
        assert row["against"] == "tiny" and truth / 3 < float(row["low"]) < truth < float(row["high"])
    assert float(rows["base", "200"]["multiple"]) == pytest.approx(4, rel=0.25)
    advice = studies[0].forecast()["recommendation"]
    assert advice["experiment"] == "base" and all(each.forecast()["recommendation"] == advice for each in studies)
    assert "base on 2.0 h of speech is as good as tiny on " in advice["summary"] and "would cost" in advice["summary"]
    assert page.count("<b>Next") == 1 and "Use base (" in page and ">100 ms<" in page and ">25 ms<" in page
    print_verdicts(each.name for each in studies)
    assert (said := capsys.readouterr().out).count("Next") == said.count("Recommendation: Use base") == 1
    assert "Use base" in of_experiment("tiny", studies[0].results(), None)


def test_the_recommendation_is_on_a_phones_first_screen(page):
    page.set_viewport_size({"width": 375, "height": 667})
    page.set_content(publish(study("tiny"), study("base", 2.5, percent_sample=1)))
    box = page.locator(".recommendation").bounding_box()
    assert box["y"] + box["height"] < 667 and page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_change_that_is_better_on_the_test_set_alone_is_not_recommended():
    studies = [study("tiny"), study("lucky", 8, on_validation=1.02, percent_sample=1)]
    publish(*studies)
    summary = studies[1].forecast()["recommendation"]["summary"]
    assert summary.startswith("Stay with tiny") and "lucky is not measurably better" in summary


def test_where_nothing_was_compared_the_lines_that_are_offered_make_a_comparison(tmp_path):
    alone = study("tiny", model="openai/whisper-tiny")
    publish(alone)
    assert WORTH.read_text().count("\n") == 1 and alone.forecast()["recommendation"] is None
    _, *lines = alone.forecast()["comparison_to_try"].splitlines()
    own = "experiments:\n  tiny: {task: speech_seq2seq, model: openai/whisper-tiny, data: {source: corpus}}\n"
    (config := tmp_path / "config.yaml").write_text(own + "".join(f"  {line}\n" for line in lines))
    assert load_study([config], {}).experiments["tiny-stronger"].model.pretrained == "openai/whisper-base"


@pytest.mark.parametrize(("multiple", "chosen"), [(1.05, "tiny"), (16, "other")])
def test_trainings_of_an_earlier_release_compete_without_their_validation_records(multiple, chosen):
    studies = [study("tiny"), study("other", multiple, percent_sample=1)]
    for each in studies:
        with row_writer(each.paths.rows("validation"), SPEECH_SCHEMA) as writer:
            writer.write_table(pa.Table.from_pylist([{"id": str(row)} for row in range(300)], SPEECH_SCHEMA))
        each.add_audit(splits=read_json(each.paths.audit)["splits"] | {"validation": SPLIT})
    for file in studies[0].paths.root.rglob("validation.parquet"):
        file.unlink()
    publish(*studies)
    assert studies[0].forecast()["recommendation"]["experiment"] == chosen
