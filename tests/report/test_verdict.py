"""Yes, no or unknown, and the one next step."""

import dataclasses
import math
import re

import pytest
import yaml
from pydantic import ValidationError

from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.findings import Findings
from snaketune.report.render.page import write_page
from snaketune.report.render.terminal import places, print_verdicts
from snaketune.utils.files import write_json
from snaketune.workflow.paths import REPORT, ExperimentPaths
from tests.report.studies import FIVE_SIZES, IMPROVING, POOL, Study, publish, searched, true_loss, true_wer

FALLING = [true_loss(POOL * share) for share in FIVE_SIZES]
FLAT = [2.3, 2.1, 2.03, 2.01, 2.004]
BORDERLINE = [2.32, 2.24, 2.17, 2.11, 2.06]


def text(levels, rows=300, how=None, **config):
    study = Study("text", "causal_lm", {"percent_sample": FIVE_SIZES[-len(levels) :]} | config, test_rows=rows)
    return study.with_levels(levels, **how or {})


def speech(rows=300, speakers=12, **config):
    return Study("speech", config={"percent_sample": FIVE_SIZES} | config, test_rows=rows, train_speakers=speakers)


def outcome(study):
    """The verdict and the advised settings, which must make a valid config."""
    content = study.findings().as_json()
    advised = yaml.safe_load(content["next_step"].partition("\n")[2]) or {}
    assert advised == content["next_settings"]
    given = {"data": {"source": "corpus"}} | study.config
    merged = {key: given.get(key, {}) | value if isinstance(value, dict) else value for key, value in advised.items()}
    Study(study.name, study.task, given | merged)
    return content["verdict"], advised


def sentence(study):
    return study.findings().verdict.sentence


def action(study):
    return study.findings().next_step.action


def test_a_falling_curve_is_a_yes():
    study = text(FALLING)
    assert outcome(study) == ("yes", {})
    assert sentence(study).startswith("Yes, more data is worth having: twice the data (3,200 rows) should take")
    assert action(study) == "Add about 1,600 rows to the corpus, and run again."


def test_a_yes_gives_the_gains_band_and_says_why_the_scores_range_is_wider():
    for target in (None, true_wer(3000)):
        found = speech(100, target=target).with_levels([true_wer(POOL * share) for share in FIVE_SIZES]).findings()
        content = found.as_json()
        assert content["verdict"] == "yes" and content["at_double"]["high"] > found.curve.now.value
        band = re.search(r"a relative gain of \S+ \((\S+)% to (\S+)%\)", content["summary"]).groups()
        expected = [100 * content["gain_at_double"][end] for end in ("low", "high")]
        assert list(map(float, band)) == pytest.approx(expected, abs=0.5)
        assert "includes getting worse" in content["remarks"][0]
    assert text(FALLING).findings().remarks == []


def test_now_is_the_model_that_the_user_is_given():
    study = speech(60, percent_sample=FIVE_SIZES[2:], target=0.4).finish()
    results = study.results()
    untouched = dataclasses.replace(results.baseline, validation_scores={"wer": 0.01})
    results = dataclasses.replace(results, baseline=untouched)
    assert Curve(results).now.value < 0.4  # An earlier release, which kept no records, counted in another way.
    for result in results.points:
        result.paths.validation_records.touch()
    found = Findings(Curve(results))
    assert found.curve.now.value == untouched.metrics["wer"] > 0.4
    assert found.as_json()["champion"] == "results/speech/baseline/model"
    assert "already meets" in sentence(study) and "already meets" not in found.verdict.sentence
    assert found.headline[-1].startswith("Validation chose the untouched model, which has a WER of")
    write_page([results, Study("other").finish().results()])
    assert re.search(f'"Now"[^>]*><b>{untouched.metrics["wer"]:.1%}</b>.*Baseline', REPORT.read_text())
    assert places(["speech"]).startswith("Best model: results/speech/baseline/model (the untouched model: no tuned")


def test_more_data_is_not_promised_to_beat_a_champion_that_is_as_good_as_the_forecast():
    study = text(FALLING, seed=[0, 1])
    largest = [point for point in study.settings.points if point.percent_sample == 1]
    for point, level in zip(largest, (FALLING[-1] - 0.2, FALLING[-1] + 0.1), strict=True):
        study.score(point, level=level)
    assert outcome(study) == ("unknown", {"seed": [0, 1, 2]})
    assert "the model trained on 1,600 rows with seed 0 is as good as its forecast" in sentence(study)


@pytest.mark.parametrize("levels", [[0.4, 0.3, 0.27, 0.25, 0.23], [0.4, 0.2, 0.3, 0.25, 0.23]])
def test_a_target_is_not_reached_from_a_size_that_missed_it(levels):
    study = speech(60).with_levels(levels)
    target = study.findings().curve.now.value - 0.005
    section = speech(60, target=target).findings().forecast_section
    assert section.curve.sizes[-1].score.low < target
    assert section.needed.low == POOL + 1
    assert section.at_least(section.needed) == "more than 2.0 h of speech"


def test_a_flat_curve_is_a_no():
    assert outcome(text(FLAT)) == ("no", {})
    assert outcome(text(FLAT, how={"best_step": 20, "stopped_early": True}, train={"epochs": "auto"})) == ("no", {})


def test_the_gain_worth_having_can_be_set():
    assert outcome(text(FALLING, min_gain="30%"))[0] == "no"
    assert outcome(text(BORDERLINE, min_gain=0.02))[0] == "yes"


@pytest.mark.parametrize(
    ("how", "config", "advice"),
    [
        ({"losses": IMPROVING}, {}, {"epochs": "auto"}),
        ({"losses": IMPROVING}, {"train": {"steps": 150}}, {"epochs": "auto", "steps": None}),
        ({"best_step": 150}, {"train": {"steps": 150, "batch_size": 8}}, {"epochs": "auto", "steps": None}),
        ({"losses": [3, 2.3, 2.01, 2.004]}, {"train": {"epochs": 1}}, {"epochs": "auto"}),
        ({"losses": [3, 2.3, 2.0, 2.001]}, {"train": {"epochs": 1}}, {"epochs": "auto"}),
        ({"losses": [3, 2.3, 2.005, 2.004], "best_step": 10}, {}, {"epochs": "auto"}),
        ({"losses": [2.0]}, {}, {"epochs": "auto"}),
        ({}, {"train": {"steps": 150, "batch_size": 2}}, {"epochs": "auto", "steps": None}),
        ({"hit_cap": True}, {"train": {"epochs": "auto"}}, {"max_epochs": 600}),
    ],
)
@pytest.mark.parametrize(("levels", "target"), [(FALLING, None), (FLAT, 3)])
def test_an_undertrained_curve_is_neither_a_yes_nor_a_no(how, config, advice, levels, target):
    study = text(levels[2:], rows=60, how=how, target=target, **config)
    assert outcome(study) == ("unknown", {"train": advice})


@pytest.mark.parametrize(("shares", "verdict"), [([0.25], "yes"), ([0.5], "unknown"), (FIVE_SIZES[:3], "unknown")])
def test_undertrained_sizes_count_in_the_last_step_or_as_half_of_all(shares, verdict):
    how = {"at": lambda point: {"losses": IMPROVING} if float(point.percent_sample) in shares else {}}
    assert outcome(text(FALLING, how=how))[0] == verdict


@pytest.mark.parametrize("how", [{"losses": IMPROVING}, {"at": searched([0.003, 0.01], "highest")}])
def test_a_flawed_curve_gives_no_amount_or_price_and_keeps_its_forecast_on_record(how, capsys):
    asked = {"target": math.exp(true_loss(3000)), "price_per_example": 7, "extra_data": 1000}
    sound = text(FALLING, **asked).findings().as_json()
    study = text(FALLING, how=how, **asked).add_audit(splits={})
    page, content = publish(study), study.forecast()
    assert (sound["verdict"], content["verdict"], list(content["next_settings"])) == ("yes", "unknown", ["train"])
    for key in ("at_double", "at_quadruple", "gain_at_double", "check", "fit"):
        assert content[key] == sound[key] is not None
    assert content["target_cost"] is content["examples_needed"] is content["tokens_needed"] is None
    assert (content["extra_data"][0]["cost"], content["extra_data"][0]["score"]) == (None, None)
    print_verdicts(["text"])
    for said in (re.sub('"data:[^"]*"', "", page), capsys.readouterr().out, study.paths.curve.read_text()):
        assert not re.search("7,000|3,200|cost|rows more|Forecast's|to about", said)


def test_a_target_that_is_measured_to_be_met_needs_no_sound_curve():
    study = text(FALLING, how={"losses": IMPROVING}, target=20)
    assert outcome(study) == ("no", {}) and "twice the data" not in sentence(study)
    assert "still improving" in study.findings().remarks[-1]


@pytest.mark.parametrize(
    ("rates", "edge", "expected"),
    [
        ([0.003, 0.03, 0.01], None, ("yes", {})),
        ([0.003, 0.01], "highest", ("unknown", {"train": {"learning_rate": [0.01, 0.03, 0.09]}})),
        ([0.01, 0.003], "lowest", ("unknown", {"train": {"learning_rate": [0.003, 0.001, 0.0003]}})),
    ],
)
def test_a_search_that_ended_at_an_edge_is_to_be_continued(rates, edge, expected):
    assert outcome(text(FALLING, how={"at": searched(rates, edge)})) == expected


@pytest.mark.parametrize(
    ("how", "config", "advice"),
    [({}, {}, {"epochs": "auto"}), ({"stopped_early": True}, {"train": {"epochs": "auto"}}, {"patience": 12})],
)
def test_blank_output_is_undertrained(how, config, advice):
    study = speech(60, **config).with_levels([0.5] * 5, edit=lambda row, clip: {"hypothesis": ""}, **how)
    assert outcome(study) == ("unknown", {"train": advice})


def test_silence_that_is_rightly_left_blank_is_not():
    study = speech(60).finish(edit=lambda row, clip: {"reference": "", "hypothesis": ""} if row % 3 else {})
    assert study.findings().curve.undertrained is None


def trials(key, values, chosen):
    each = [{"values": {key: value}, "validation": {"perplexity": 8 + (value != chosen)}} for value in values]
    return {"trials": [trial | {"cache_entry": "", "chosen": trial["values"][key] == chosen} for trial in each]}


@pytest.mark.parametrize("rates", [[1e-7, 3e-7, 1e-6], [1e-6, 1e-7, 3e-7]])
@pytest.mark.parametrize(("levels", "verdict"), [(FLAT, "no"), (FALLING, "yes")])
def test_a_curve_whose_best_rate_is_at_the_edge_of_its_list_gives_no_answer(rates, levels, verdict):
    def choosing(rate):
        return outcome(text(levels, how=trials("learning_rate", rates, rate), train={"learning_rate": rates}))

    assert choosing(1e-6) == ("unknown", {"train": {"learning_rate": [*rates, 3e-6]}})
    assert choosing(3e-7) == (verdict, {})


def test_advice_follows_the_chosen_trial_and_not_the_first_of_a_list():
    how = trials("epochs", [3, "auto"], "auto") | {"hit_cap": True}
    assert outcome(text(FLAT, how=how, train={"epochs": [3, "auto"]}))[1] == {"train": {"max_epochs": 600}}


def test_a_lower_rate_is_not_advised_where_the_highest_wins():
    study = speech(60, train={"learning_rate": [1e-7, 1e-6]})
    study.finish(level=0.8, **trials("learning_rate", [1e-7, 1e-6], 1e-6))
    assert outcome(study)[1] == {"train": {"learning_rate": [1e-7, 1e-6, 3e-6]}}


@pytest.mark.parametrize("level", [0.7, 0.9])
def test_an_untouched_model_that_meets_the_target_is_the_one_to_use(level):
    study = speech(60, target=0.8).finish(level=level)
    assert outcome(study) == ("no", {}) and "use the pretrained model" in action(study)


def test_rows_that_max_rows_left_out_are_read_before_any_are_bought():
    study = text(FALLING, data={"source": "corpus", "max_rows": 2000}).add_audit(cut_by_max_rows=True)
    assert outcome(study) == ("yes", {"data": {"max_rows": 4000}})
    assert text(FALLING, target=math.exp(true_loss(3000)), price_per_example=1).findings().target_cost is None


def test_a_larger_test_set_is_not_taken_from_rows_that_a_size_needs():
    study = speech(60, dataset_size=POOL).with_levels([0.3, 0.28, 0.265, 0.25, 0.235]).add_audit()
    assert outcome(study) == ("unknown", {}) and "must be collected" in action(study)


def test_a_run_is_not_told_that_it_overfits_and_should_train_longer():
    study = speech(60).finish()
    for point in study.settings.points:
        rising_loss_and_falling_errors = [
            {"step": step, "loss": 3 / step, "validation_loss": 2 + step / 10, "validation_wer": 1 / step}
            for step in range(1, 10)
        ]
        study.write_history(point, rising_loss_and_falling_errors)
    assert [diagnosis.title for diagnosis in study.findings().diagnoses] == ["Undertrained"]
    assert outcome(study)[1] == {"train": {"epochs": "auto"}}


def test_a_gain_too_close_to_call_asks_for_seeds():
    assert outcome(text(BORDERLINE)) == ("unknown", {"seed": [0, 1, 2]})


def test_three_sizes_too_close_to_call_ask_for_more():
    assert outcome(text(BORDERLINE[2:])) == ("unknown", {"percent_sample": FIVE_SIZES})


def test_a_noisy_test_set_is_to_be_enlarged():
    study = speech(60).with_levels([0.3, 0.28, 0.265, 0.25, 0.235])
    assert outcome(study) == ("unknown", {})
    assert "must be collected" in action(study)
    assert outcome(study.add_audit()) == ("unknown", {"data": {"test_size": 240}})


@pytest.mark.parametrize(
    ("levels", "target", "verdict", "said"),
    [
        (FALLING, math.exp(true_loss(3000)), "yes", "needs about 3,"),
        (FALLING, 20, "no", "already meets the target of 20.00"),
        (FALLING, 1.005 * math.exp(FALLING[-1]), "unknown", "but its interval goes up to"),
        (FALLING, math.exp(true_loss(9000)), "unknown", "may or may not be reached"),
        (FALLING, 3, "unknown", "needs more than 4 times the data"),
        (FLAT, 3, "no", "stays out of reach"),
    ],
)
def test_worth_having_is_against_the_target(levels, target, verdict, said):
    study = text(levels, target=target)
    assert outcome(study)[0] == verdict
    assert said in sentence(study)


@pytest.mark.parametrize(
    ("config", "rows", "advice"),
    [
        ({"dataset_size": POOL}, 5000, {"dataset_size": [POOL, "all"]}),
        ({"dataset_size": POOL}, 1_000_000, {"dataset_size": [POOL, 4 * POOL]}),
        ({"percent_sample": [0.125, 0.25, 0.5]}, POOL, {"percent_sample": [0.125, 0.25, 0.5, 1]}),
        ({"percent_sample": [0.01, 0.02, 0.05]}, POOL, {"percent_sample": [0.01, 0.02, 0.05, 0.2]}),
    ],
)
def test_rows_at_hand_come_before_collecting(config, rows, advice):
    study = speech(60, **config).finish().add_audit(splits={"train": {"rows": rows}})
    assert outcome(study)[1] == advice
    assert f"it holds {rows:,} training clips" in action(study)


def test_a_target_that_is_met_comes_before_all_else():
    study = speech(60, 1, target=0.5, dataset_size=POOL).finish().add_audit(splits={"train": {"rows": 9000}})
    assert outcome(study) == ("no", {})
    assert action(study).startswith("Stop collecting")


@pytest.mark.parametrize(("speakers", "verdict"), [(12, "no"), (2, "unknown")])
def test_a_flat_curve_of_few_voices_is_no_no(speakers, verdict):
    study = speech(200, speakers, min_gain=0.1).with_levels([0.3] * 5)
    assert outcome(study) == (verdict, {})
    assert action(study).startswith("Record new speakers") == (speakers == 2)


def test_no_point_better_than_the_untouched_model():
    study = speech(60).finish(level=0.8)
    assert outcome(study) == ("unknown", {"train": {"learning_rate": [2e-6, 7e-6, 2e-5]}})
    assert "no point is measurably better than the untouched model" in sentence(study)
    assert study.findings().as_json()["beats_baseline"] is False
    assert study.finish().findings().as_json()["beats_baseline"] is True
    assert text(FLAT).findings().as_json()["beats_baseline"] is None


def test_too_few_sizes_ask_for_more_whatever_the_voices_and_the_rows_at_hand():
    study = speech(60, 2, percent_sample=[0.5, 1], dataset_size=POOL).finish()
    assert outcome(study.add_audit(splits={"train": {"rows": 9000}})) == ("unknown", {"percent_sample": FIVE_SIZES})


def test_unfinished_points_are_finished_first():
    study = speech(60)
    study.score(study.settings.points[0])
    assert action(study) == "Run the workflow again to finish 4 points."


def test_the_untouched_model_alone():
    study = speech(60, percent_sample=0)
    study.score(None)
    assert outcome(study) == ("unknown", {"percent_sample": FIVE_SIZES})
    assert study.findings().as_json()["champion"] is None


def test_what_the_target_and_an_amount_cost():
    study = speech(target=true_wer(3600), price_per_hour=80, extra_data=["2 h", 400, "10h"]).finish().add_audit()
    content = study.findings().as_json()
    cost = content["target_cost"]
    assert cost["low"] < 80 * (3600 - POOL) / 800 < (cost["high"] or math.inf)
    assert cost["value"] == pytest.approx(200, rel=0.4)
    hours, clips, too_much = content["extra_data"]
    assert (hours["examples"], hours["cost"], hours["score"]) == (POOL, 160, content["at_double"])
    assert (clips["examples"], clips["cost"]) == (400, 40)
    assert too_much["score"] is None
    assert too_much["sentence"].endswith("beyond what these sizes can foresee, which is another 6.0 h of speech.")


def test_rows_at_hand_cost_nothing():
    study = text(FALLING, target=math.exp(true_loss(2400)), price_per_example=2, dataset_size=POOL)
    assert study.findings().target_cost["value"] == pytest.approx(2 * 800, rel=0.25)
    assert study.add_audit(splits={"train": {"rows": 9000}}).findings().target_cost["value"] == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"min_gain": 5}, "write 0.05"),
        ({"min_gain": 0}, "greater than 0"),
        ({"extra_data": "all"}, "amount of new data"),
        ({"extra_data": "10h"}, "for speech"),
        ({"price_per_hour": 5}, "for speech"),
    ],
)
def test_bad_settings_are_refused(config, message):
    with pytest.raises(ValidationError, match=message):
        Study("text", "causal_lm", config)


def test_the_terminal_gives_the_verdict_and_the_lines_to_paste(capsys):
    study = text(BORDERLINE, extra_data=100)
    write_json(study.paths.forecast, study.findings().as_json())
    write_json(ExperimentPaths("of_an_earlier_release").forecast, {"format": 1})
    print_verdicts(["text", "of_an_earlier_release", "not_run"])
    verdict, amount, step, config, comparison, *_ = capsys.readouterr().out.strip().splitlines()
    assert verdict == f"text: {sentence(study)}"
    assert amount.startswith("  100 rows more should give a perplexity of about 7.")
    assert step.startswith("  Next: Train more seeds")
    assert config.strip() == "seed: [0, 1, 2]"
    assert comparison.startswith("  Also: To see what a public corpus is worth")
