"""The rules are the graph, in a run and outside of one."""

import os
import pkgutil
import re
import shutil
import subprocess
import sys

from snaketune import SNAKEFILE, steps
from snaketune.config.load import load_study
from snaketune.workflow import rules
from snaketune.workflow.graph import Graph
from snaketune.workflow.step import step_of
from tests.workflow.cheap_project import POINT, CheapProject


def test_every_stage_has_one_module_and_every_module_a_rule():
    stages = {stage for stage, _ in rules.declared_rules()}
    assert stages == {module.name for module in pkgutil.iter_modules(steps.__path__)} - {"main"}
    assert all(callable(pkgutil.resolve_name(step_of(stage).run)) for stage in stages)


def test_snakemake_draws_the_edges_that_the_commands_walk(tmp_path, monkeypatch):
    study = CheapProject(tmp_path / "study", a={}, b={"model": {"pretrained": f"results/a/{POINT}/model"}})
    dot = study.snakemake("--rulegraph").output
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', dot))
    drawn = {(names[earlier], names[later]) for earlier, later in re.findall(r"(\d+) -> (\d+)", dot)}
    monkeypatch.chdir(study.root)
    graph = Graph(load_study([study.root / "config.yaml"], {}).experiments)
    jobs = graph.upstream(graph.job("summary"), *(graph.job("log_experiment", name) for name in "ab"))
    walked = {(earlier.rule.name, job.rule.name) for job in jobs for earlier in job.inputs}
    assert {("sample", "train"), ("train", "evaluate"), ("train", "download")} <= walked
    assert {edge for edge in drawn if edge[1] != "all"} == walked


def test_an_edge_that_is_taken_out_of_a_rule_is_gone_for_the_commands_too(tmp_path):
    shutil.copy(SNAKEFILE, tmp_path)
    rule = shutil.copytree(SNAKEFILE.with_name("rules"), tmp_path / "rules") / "train.smk"
    rule.write_text(rule.read_text().replace('        POINT.receipt("sample"),\n', ""))

    code = "from snaketune.workflow import rules; rules.SNAKEFILE = rules.Path('Snakefile'); "
    code += "print(rules.declared_rules()['train', False].inputs)"
    homeless = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "Snakefile/home"))
    said = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=homeless, stderr=subprocess.STDOUT, text=True
    )
    [line] = said.splitlines()
    assert "encode_validation" in line and "sample.json" not in line
    assert not (tmp_path / ".snakemake").exists()
