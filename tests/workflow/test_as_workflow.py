"""What a Snakemake user expects: rules and files as targets, and snaketune as a part of a workflow of their own."""

import subprocess
import sys

import pytest
import yaml

from tests.tiny import experiment
from tests.workflow.cheap_project import POINT, SETTINGS, CheapProject, CheapSpeechProject

HEAD = "from snaketune import SNAKEFILE\n"
MAKE_CORPUS = """
rule corpus:
    input: "raw.txt"
    output: "made/corpus.txt"
    run: open(output[0], "w").write(open(input[0]).read())
"""


@pytest.fixture
def study(tmp_path):
    return CheapProject(tmp_path / "study", a={"percent_sample": [0.5, 1]})


def own(study, text, *arguments, **how):
    (study.root / "Snakefile").write_text(HEAD + text)
    return study.snakemake(*arguments, "-s", "Snakefile", **how)


def test_a_rules_name_as_a_target_means_every_point(study):
    assert "audit" in study.snakemake("audit").ran
    assert not study.trained
    assert len(study.snakemake("train").trained) == 2
    assert not study.scored
    assert study.snakemake("train").ran == []
    assert len(study.snakemake("train", "-R", "train").trained) == 2
    assert study.snakemake("evaluate", "evaluate_baseline").ran == ["evaluate"] * 3
    assert "train_each" in study.snakemake("train", "--set-threads", "train=1", status=2).output
    assert not study.snakemake().trained
    study.check()


def test_a_file_that_no_rule_declares_is_a_target_and_follows_edits(study):
    def curve():
        study.snakemake("results/a/curve.svg", "results/a/forecast.json")
        return (study.root / "results/a/curve.svg").read_text()

    before = curve()
    study.edit("a", train={"learning_rate": 0.01})
    assert curve() != before
    for absent in ("groups.csv", "classes.csv", "baseline/extra_tests/news/scores.parquet"):
        assert "This study has no" in study.snakemake(f"results/a/{absent}", status=1).output


def test_a_target_with_nothing_to_do_says_why(study):
    assert "nothing for the rule export" in study.snakemake("export").output


def test_a_normalizer_for_another_language_costs_no_training(tmp_path):
    settings = {"data": {"language": "de"}, "evaluate": {"normalizer": "whisper_english"}}
    study = CheapSpeechProject(tmp_path, a=settings)
    assert "is for English" in study.snakemake("train", status=1).output
    assert not study.trained


def test_a_trial_of_one_point_leaves_a_report_and_an_undo_trains_nothing(study):
    study.snakemake()
    study.edit("a", train={"learning_rate": 0.01})
    assert len(study.snakemake(f"results/a/{POINT}/model").trained) == 1
    assert [row["percent_sample"] for row in study.summary()] == ["0"]
    assert "learning_rate changed" in (study.root / "results/report.html").read_text()
    study.edit("a", train=SETTINGS["train"])
    assert not study.snakemake().trained
    study.check()


def test_small_sizes_are_trained_first(study):
    study.edit("a", dataset_size=[12, 4, 8], percent_sample=1)
    trainings = [line for line in study.snakemake().output.splitlines() if line.startswith("RAN train ")]
    assert [line.split("/")[2] for line in trainings] == ["size_4", "size_8", "size_12"]


def test_a_rule_of_the_users_own_is_planned_by_snakemake(study):
    def run(word):
        rule = f"rule own:\n    input: 'results/summary.csv'\n    output: 'own.txt'\n    params: '{word}'\n"
        return own(study, f"include: SNAKEFILE\n{rule}    run: open(output[0], 'w').close()\n", "own.txt").output

    assert "rule own" in run("one")
    assert "Nothing to be done" in run("one")
    assert "rule own" in run("two")
    study.check(whole=False)


def test_a_configfile_directive_is_obeyed(study):
    (study.root / "config.yaml").rename(study.root / "mine.yaml")
    assert len(own(study, "configfile: 'mine.yaml'\ninclude: SNAKEFILE\n", "all").trained) == 2


def test_the_users_own_onstart_does_not_cost_their_files(study):
    text = "include: SNAKEFILE\nonstart: print('mine')\n"
    own(study, text, "all")
    (study.root / "results/a" / POINT / "model/NOTES.txt").write_text("keep me")
    study.edit("a", train={"learning_rate": 0.01})
    own(study, text, "all")
    assert [file.read_text() for file in study.root.glob("results/set.aside/**/NOTES.txt")] == ["keep me"]


def test_a_corpus_that_the_users_rule_makes_is_followed(study):
    def run():
        return own(study, f"include: SNAKEFILE\n{MAKE_CORPUS}", "all")

    study.edit("a", data={"source": "made/corpus.txt"})
    (study.root / "raw.txt").write_text(study.corpus.read_text())
    assert len(run().trained) == 2
    assert run().ran == []
    study.grow_corpus()
    (study.root / "raw.txt").write_text(study.corpus.read_text())
    assert len(run().trained) == 2
    study.edit("a", data={"source": "made/other.txt"})
    assert "nothing is at made/other.txt" in own(study, f"include: SNAKEFILE\n{MAKE_CORPUS}", "all", status=2).output


def test_a_module_with_its_config_a_prefix_and_an_upstream_rule_runs_to_a_verdict(project):
    settings = experiment("masked_lm", data={"source": "made/corpus.txt"})
    (project.root / "raw.txt").write_text((project.root / "materials/sentences.txt").read_text())
    (project.root / "config.yaml").write_text(
        yaml.safe_dump({"plots": 1, "study": {"experiments": {"mine": settings}}})
    )
    (project.root / "Snakefile").write_text(f"""{HEAD}
configfile: "config.yaml"
module snaketune:
    snakefile: str(SNAKEFILE)
    config: config["study"]
    prefix: "curves"
use rule * from snaketune as st_*
{MAKE_CORPUS}
rule everything:
    default_target: True
    input: rules.st_all.input
""")

    def snakemake(*arguments):
        command = [sys.executable, "-m", "snakemake", "--cores", "4", *arguments]
        run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        assert not run.returncode, run.stdout
        return run.stdout

    said = snakemake()
    assert "mine: Whether more data is worth having" in said
    assert "Warning: could not log" not in said
    assert (project.root / "curves/results/mine" / POINT / "metrics.json").exists()
    assert not (project.root / "results").exists()
    assert "Nothing to be done" in snakemake("st_train", "st_all")


def test_names_of_the_users_own_stay_theirs(study):
    (study.root / "other.smk").write_text("rule download:\n    output: 'x'\nrule tidy:\n    input: []\n")
    before = "def all_results(_): return []\nmodule other:\n    snakefile: 'other.smk'\nuse rule tidy from other\n"
    text = f"{before}include: SNAKEFILE\nencoded_test_sets = None\nrule mine:\n    input: all_results\n"
    assert own(study, text, "mine").ran == []
    assert len(own(study, text, "all").trained) == 2


def test_a_rule_that_is_taken_under_a_second_name_can_be_forced(study):
    text = "configfile: 'config.yaml'\nmodule s:\n    snakefile: str(SNAKEFILE)\n    config: config\n"
    text += "use rule * from s exclude train as s_*\nuse rule train from s as big_train with:\n    retries: 1\n"
    assert len(own(study, text, "s_all").trained) == 2
    assert len(own(study, text, "s_all", "-R", "big_train").trained) == 2
