import csv
import subprocess
import sys

from snaketune.report.render.summary import write_summary
from snaketune.report.render.terminal import summary_table
from snaketune.utils.files import read_json
from snaketune.workflow.paths import SUMMARY
from tests.report.studies import Study, params_of

FIXED_COLUMNS = "experiment,task,dataset_size,percent_sample,seed,train_examples,metric,value,low,high"


def summary(*studies):
    write_summary(params_of(*studies))
    with SUMMARY.open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_row_for_the_baseline_and_each_point():
    data = {"source": "corpus", "extra_tests": {"news": "news"}}
    speech = Study("speech", config={"percent_sample": [1, 0.29], "data": data}).finish(extra_level=0.9)
    rows = summary(speech, Study("text", "causal_lm").finish())
    assert SUMMARY.read_text().startswith(FIXED_COLUMNS)
    assert [(row["percent_sample"], row["train_examples"], row["metric"]) for row in rows] == [
        ("0", "0", "wer"),
        ("0.29", "464", "wer"),
        ("1", "1600", "wer"),
        ("0", "0", "perplexity"),
        ("1", "1600", "perplexity"),
    ]
    metrics = read_json(speech.paths.point(speech.settings.points[0]).metrics)
    assert [float(rows[2][key]) for key in ("value", "low", "high", "extra_news_value")] == [
        metrics[key] for key in ("wer", "wer_low", "wer_high", "news_wer")
    ]
    assert (rows[2]["train_hours"], rows[2]["train_speakers"], rows[4]["train_tokens"]) == (
        "2.0",
        "12",
        "64000",
    )
    assert [line.split()[:3] for line in summary_table().splitlines()[1:3]] == [
        ["speech", "baseline", "0"],
        ["speech", "all", "29%"],
    ]


def test_points_of_other_settings_are_left_out():
    Study("speech").finish()
    rows = summary(Study("speech", config={"train": {"learning_rate": 0.1}}))
    assert [row["percent_sample"] for row in rows] == ["0"]


def test_no_results():
    assert summary_table() == "No model has been scored yet."
    assert summary(Study("speech")) == []
    assert summary_table() == "No model has been scored yet."


def test_the_terminal_shows_the_ends_of_a_long_sweep():
    summary(Study("text", "causal_lm", {"seed": list(range(30))}, test_rows=3).finish())
    lines = summary_table().splitlines()
    assert len(lines) == 23
    assert lines[11] == "... 11 more"


def test_the_terminal_table_is_light_enough_for_the_snakefile():
    code = "import sys, snaketune.report.render.terminal; print({'numpy', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
