import re
from decimal import Decimal
from pathlib import Path

import pytest

from snaketune.config.load import load_study
from snaketune.config.sweep import SIZE_PATTERN, parse_size
from snaketune.planning.study import checked_study
from snaketune.utils.errors import UserError
from snaketune.workflow.paths import ExperimentPaths
from snaketune.workflow.records import RunPlan

MINIMAL = "experiments:\n  a:\n    task: speech_seq2seq\n    data: {source: x.csv}\n    model: {pretrained: m}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(*texts, loader=load_study, **overrides):
        files = [Path(f"{index}.yaml") for index in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return loader(files, overrides)

    return load


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train: {learning_rat: 1}", "experiments.a.train.learning_rat: unknown key. Did you mean learning_rate?"),
        ("train: {lr: 1}", "Did you mean learning_rate?"),
        ("epochs: 3", "experiments.a.epochs: unknown key. Did you mean the experiment's train.epochs?"),
        ("train: {schedule: cosin}", "Did you mean cosine?"),
        ("train: {batch_size: 0}", "train.batch_size: must be greater than or equal to 1, not 0."),
        ("train: {batch_size: yes}", "must be a number"),
        ("train: {learning_rate: .nan}", "train.learning_rate"),
        ("train: {epochs: 1, steps: 5}", "either `epochs` or `steps`"),
        ("train: 5", "train: needs keys and values"),
        ("train: {mask_share: 0.3}", "train.mask_share is for masked_lm, not speech_seq2seq"),
        ("percent_sample: 10", 'write 0.1 or "10%"'),
        ("percent_sample: -1", "is not a share"),
        ("percent_sample: []", "percent_sample"),
        ("dataset_size: 1.000", "is not a size"),
        ("dataset_size: 1.0005k", "is not a size"),
        ("dataset_size: 30m", "write 30min or 30M"),
        ("dataset_size: [1,000]", "write it without the comma"),
        ("target: 10", "write 0.1 or 10%"),
        ("extends: a", "is a circle"),
        ("extends: b", "there is no b"),
        ("task: causal_lm", "`task` is given twice"),
        ("train: {epochs: 1", "is not valid YAML"),
    ],
)
def test_a_bad_setting_is_named_with_what_to_do(load, line, message):
    with pytest.raises(UserError) as refusal:
        load(f"{MINIMAL}    {line}\n")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (MINIMAL.replace("speech_seq2seq", "speech_seq2sec"), {}, "Did you mean speech_seq2seq?"),
        (MINIMAL.replace("  a:", "  a/b:"), {}, "only letters"),
        (MINIMAL.replace("experiments", "experimnts"), {}, "Did you mean experiments?"),
        (MINIMAL, {"experiment": "b"}, "there is no b"),
        (MINIMAL, {"percent": 0.5}, "percent: unknown key"),
        (MINIMAL, {}, "nothing is at x.csv"),
        (MINIMAL, {"dataset_size": 10, "percent_sample": 0.05}, "5% of 10 rows is less than one row"),
        ("", {}, "must hold keys and values"),
    ],
)
def test_a_bad_config_is_refused_before_any_job(load, text, overrides, message):
    with pytest.raises(UserError) as refusal:
        load(text, loader=checked_study, **overrides)
    assert message in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_as_the_clean_one(load, encoding):
    assert load(MINIMAL.replace("\n", "\r\n").encode(encoding)) == load(MINIMAL)


def test_what_yaml_would_misread_stays_as_typed(load):
    text = MINIMAL.replace("  a:", "  007:").replace("x.csv", "x.csv, language: no")
    experiment = load(text + "    seed: 010\n    train: {learning_rate: 5e-5}\n    evaluate:\n").experiments["007"]
    assert (experiment.data.language, experiment.seed, experiment.train.learning_rate) == ("no", [10], 0.00005)


def test_sizes_as_people_say_them_have_one_spelling_in_a_path():
    spellings = {"10k": "10000", "1.5M": "1500000", "1e3": "1000", "500 rows": "500", "2M tokens": "2000000tokens"}
    spellings |= {"1.2b tokens": "1200000000tokens", "30 Minutes": "30min", "2.50h": "2.5h", "1k hours": "1000h"}
    assert {given: parse_size(given) for given in spellings} == spellings
    assert all(re.fullmatch(SIZE_PATTERN, size) and parse_size(size) == size for size in spellings.values())


def test_shares_are_exact_in_paths_and_in_sizes(load):
    experiment = load(
        MINIMAL + '    percent_sample: [0, 0.29, "29%", 0.005, 1]\n    dataset_size: 10_000\n'
    ).experiments["a"]
    folders = [str(ExperimentPaths("a").point(point).root) for point in experiment.points]
    assert folders == [f"results/a/size_10000/percent_{percent}/seed_0" for percent in ("29", "0.5", "100")]
    assert experiment.points[0].sample_size(100) == 29


@pytest.mark.parametrize("typed", ["0.2", "20%", '"20 %"'])
def test_a_target_is_a_fraction_or_a_percentage(load, typed):
    assert load(f"{MINIMAL}    target: {typed}\n").experiments["a"].target == 0.2


def test_extends_and_later_files_change_only_what_they_say(load):
    parent = MINIMAL + "    train: {epochs: 2, batch_size: 4}\n  b:\n    extends: a\n    train: {steps: 9}\n"
    study = load(parent, "experiments: {a: {data: {source: {test: y.csv}}, percent_sample: 0}}")
    heir = study.experiments["b"]
    assert (heir.train.epochs, heir.train.steps, heir.train.batch_size) == (None, 9, 4)
    assert (heir.data.source.whole, heir.data.source.test[0].path, heir.points) == ([], "y.csv", [])


def test_the_command_line_narrows_and_overrides(load):
    nested = {"b": {"train": {"subsample_silence": "false", "learning_rate": "1e-3"}}}
    text = MINIMAL + "    train: {subsample_silence: true}\n  b: {extends: a}\n"
    study = load(text, experiment="b", percent_sample=0.25, seed=1, experiments=nested)
    [(name, selected)] = study.selected.items()
    assert (name, selected.percent_sample, selected.seed) == ("b", [Decimal("0.25")], [1])
    assert (selected.train.subsample_silence, selected.train.learning_rate) == (False, 0.001)
    assert list(study.experiments) == ["a", "b"]


def test_the_earlier_name_of_a_key_gets_the_new_one_as_a_hint(load):
    with pytest.raises(UserError, match=r"train\.pack: unknown key\. Did you mean subsample_silence"):
        load(MINIMAL + "    train: {pack: true}\n")


def test_keys_of_the_users_own_are_left_alone_unless_they_look_like_settings(load):
    assert list(load(MINIMAL + "samples: a.tsv\nplots: {dpi: 300}\n", outdir="x").experiments) == ["a"]
    for key in ("learning_rate", "learning_rates", "lr", "model"):
        with pytest.raises(UserError, match=f"{key}: settings belong under experiments"):
            load(MINIMAL, **{key: 1})


@pytest.mark.parametrize("order", [1, -1])
def test_a_short_form_is_merged_as_its_long_form(tmp_path, order):
    files = [tmp_path / "long.yaml", tmp_path / "short.yaml"]
    files[0].write_text("experiments: {a: {task: causal_lm, data: {source: a.txt}, model: {max_length: 77}}}")
    files[1].write_text("experiments: {a: {model: distilgpt2}}")
    model = load_study(files[::order], {}).experiments["a"].model
    assert (model.pretrained, model.max_length) == ("distilgpt2", 77)


def test_a_setting_that_differs_only_from_its_tasks_default_survives_the_trip_to_a_step(load):
    experiments = load(MINIMAL.replace("seq2seq", "ctc") + "    train: {freeze: nothing}\n").experiments
    plan = RunPlan(experiments=experiments, selected={})
    assert RunPlan.model_validate_json(plan.as_json()).experiments == experiments


def test_languages_without_spaces_are_scored_by_character(load):
    metrics = [
        load(MINIMAL.replace("x.csv", f"x, language: {code}")).experiments["a"].metric for code in ("zh-CN", "de")
    ]
    assert metrics == ["cer", "wer"]


def test_an_empty_section_in_a_later_file_erases_nothing(tmp_path):
    first, second = tmp_path / "first.yaml", tmp_path / "second.yaml"
    first.write_text(MINIMAL + "    train: {steps: 20}\n")
    second.write_text("experiments:\n  a:\n    train:\n      # steps: 30\n")
    assert load_study([first, second], {}).experiments["a"].train.steps == 20
    assert load_study([first], {"experiments": {"a": {"train": "null"}}}).experiments["a"].train.steps == 20


def test_the_lock_keeps_the_sweep_that_a_run_narrowed(tmp_path):
    (tmp_path / "config.yaml").write_text(MINIMAL + "    percent_sample: [0.5, 1]\n")
    widened = load_study([tmp_path / "config.yaml"], {"percent_sample": 0.5, "seed": 1}).widened()["a"]
    assert (widened.percent_sample, widened.seed) == ([0.5, 1], [0, 1])


def test_a_copy_of_a_points_folder_is_no_point(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in ("0", "0.bak"):
        (tmp_path / f"results/a/size_1.5h/percent_0.5/seed_{seed}/work").mkdir(parents=True)
    assert [(point.dataset_size, point.percent) for point in ExperimentPaths("a").points_on_disk()] == [("1.5h", "0.5")]


@pytest.mark.parametrize("names", [("epochs", "steps"), ("config", "pretrained"), ("source", "train")])
def test_an_experiment_may_be_named_like_a_setting(load, names):
    first, second = (MINIMAL.replace("  a:", f"  {name}:") for name in names)
    study = load(first, second, f"experiments: {{{names[0]}: {{seed: 3}}}}")
    assert {name: experiment.seed for name, experiment in study.experiments.items()} == {names[0]: [3], names[1]: [0]}


def test_an_extra_test_set_cannot_take_the_main_ones_name(load):
    with pytest.raises(UserError, match="name of the main test set"):
        load(MINIMAL.replace("x.csv", "x.csv, extra_tests: {test: y.csv}"))
