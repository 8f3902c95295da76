import numpy as np
import pytest

from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.findings import Findings
from snaketune.report.render.groups import group_tables
from snaketune.utils.files import write_json
from tests.report.studies import FIVE_SIZES, IMPROVING, POOL, Study, true_wer


def against(level, study):
    """A system as good as a model of this error rate."""
    study._scores(level, np.random.default_rng(9), None).write(study.paths.external / "vendor")
    results = study.results()
    results.external.append("vendor")
    return Findings(Curve(results)).external[0]


def test_the_crossing_is_measured_forecast_or_out_of_sight():
    study = Study("a", config={"percent_sample": FIVE_SIZES}, test_rows=1000).finish()
    for examples, words in ((300, "You pass it at about"), (2.5 * POOL, "You should pass it at about")):
        system = against(true_wer(examples), study)
        assert system.crossing.low < examples < (system.crossing.high or np.inf)
        assert system.crossing.expected == pytest.approx(examples, rel=0.3)
        assert system.as_json()["hours_to_pass"]["value"] == pytest.approx(system.crossing.expected / 800)
        assert words in system.sentence
    assert against(0.02, study).sentence.endswith("You are not expected to pass it within 4 times the data.")
    assert against(0.8, study).sentence.endswith("Even the smallest size is ahead of it.")


def test_a_lucky_small_size_does_not_count_as_passing():
    study = Study("a", config={"percent_sample": [0.125, 0.25, 0.5, 1]}, test_rows=300)
    assert 800 < against(0.3, study.with_levels([0.4, 0.25, 0.35, 0.2])).crossing.expected < 1600
    system = against(0.3, study.with_levels([0.2, 0.25, 0.35, 0.4]))
    assert system.crossing is None
    assert "points behind vendor" in system.sentence


def test_an_undertrained_curve_does_not_say_where_it_passes():
    study = Study("a", config={"percent_sample": [0.25, 0.5, 1]}).with_levels([0.4, 0.3, 0.2], losses=IMPROVING)
    assert against(0.3, study).as_json()["examples_to_pass"] is None
    assert against(0.1, study).sentence.endswith(
        "is unknown, because validation was still improving when training ended."
    )


def test_only_a_group_that_is_worse_is_called_so():
    study = Study("a", config={"evaluate": {"by": ["accent", "day"]}}, test_rows=240, test_speakers=40)
    study.finish(edit=lambda row, clip: {} if row % 4 else {"hypothesis": clip["hypothesis"][:15]})
    cells = {"accent": [f"accent {row % 4}" for row in range(240)], "day": [str(row // 12) for row in range(240)]}
    write_json(study.paths.test_groups, {"ids": [f"clip{row:04}" for row in range(240)], "groups": cells})
    curve = Curve(study.results())
    curve.test_groups = study.paths.test_groups
    accents, days = group_tables(curve)
    assert [row.name for row in (*accents.rows, *days.rows) if row.is_worse] == ["accent 0"]
    assert (accents.rows[0].scores[0].rows, accents.rows[0].scores[0].speakers) == (60, 10)
    assert (len(days.rows), days.hidden) == (12, 8)
