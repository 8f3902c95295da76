"""The curve and the forecast speak in the unit of `dataset_size`."""

import math

import pytest

from tests.report.studies import FIVE_SIZES, Study, publish, true_loss


def test_tokens():
    config = {"dataset_size": "64k tokens", "percent_sample": FIVE_SIZES, "extra_data": "32k tokens"}
    study = Study("text", "causal_lm", config | {"target": math.exp(true_loss(1200))}, test_rows=300).finish()
    page, forecast = publish(study), study.forecast()
    assert (forecast["unit"], forecast["amounts"]) == ("tokens", [4000, 8000, 16_000, 32_000, 64_000])
    assert forecast["tokens_needed"] == {end: 40 * rows for end, rows in forecast["examples_needed"].items()}
    assert forecast["extra_data"][0]["examples"] == 800
    for words in ("Trained on 64,000 tokens (1,600 rows)", "32,000 tokens more should give", "130,000 tokens"):
        assert words in page
    assert "Training tokens" in study.paths.curve.read_text()


def test_minutes():
    study = Study("speech", config={"dataset_size": "120min", "percent_sample": FIVE_SIZES}).finish()
    publish(study)
    assert (study.forecast()["unit"], study.forecast()["amounts"]) == ("min", pytest.approx([7.5, 15, 30, 60, 120]))
    assert "Minutes of speech" in study.paths.curve.read_text()


def test_speech_has_no_tokens():
    with pytest.raises(ValueError, match="in tokens is for text"):
        Study("speech", config={"dataset_size": "2M tokens"})
