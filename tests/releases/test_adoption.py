"""The first moments of an upgrade, on the frozen study: before any job, and killed at each of its writes."""

import itertools
import os
import re
import shutil
import signal
from contextlib import chdir, suppress
from pathlib import Path

import pytest
import yaml

from snaketune.config.load import load_study
from snaketune.planning.recovery import secure_trainings
from snaketune.workflow.paths import VERIFIED
from snaketune.workflow.results import read_study
from tests.releases.freeze import INTERRUPTED
from tests.releases.test_frozen_study import FINISHED, stored, unpack
from tests.workflow.observing import wait_for


class Killed(BaseException):
    pass


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(tmp_path).root)
    return Path.cwd()


def shown():
    experiments = read_study(load_study([Path("config.yaml")], {}).experiments)
    return sorted(str(result.paths.root) for each in experiments for result in each.points), experiments


def contents(folder):
    files = (file for file in (folder / "results").rglob("*") if file.is_file() and not file.match(str(VERIFIED)))
    return {file.relative_to(folder): file.read_bytes() for file in files}


def test_its_results_are_shown_before_any_run_unless_they_are_stale(study):
    assert shown()[0] == FINISHED
    secure_trainings()
    assert shown()[0] == FINISHED
    with Path("materials/sentences.txt").open("a") as corpus:
        corpus.write("one more\n")
    config = Path("config.yaml")
    config.write_text(config.read_text().replace("n_embd: 16", "n_embd: 32"))
    assert {each.name: list(each.left_out.values()) for each in shown()[1] if each.left_out} == {
        "causal_lm": ["its settings changed"],
        "masked_lm": ["materials/sentences.txt changed"],
    }


def test_an_adoption_that_is_killed_again_and_again_ends_as_an_unbroken_one(study, tmp_path, monkeypatch):
    whole = shutil.copytree(study, tmp_path / "whole")
    with chdir(whole):
        secure_trainings()
    assert [len(list(whole.glob(f"results/.cache/{kind}/*"))) for kind in ("train", "evaluate")] == [5, 6]

    def dying(call):
        def counted(*arguments, **options):
            if next(changes) == survives:
                raise Killed
            return call(*arguments, **options)

        return counted

    has_ended, kills = False, 0
    while not has_ended:
        # Files that are put in place or removed. Those of a draft are passed over by waiting ever longer.
        changes, survives, kills = itertools.count(), kills // 4, kills + 1
        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            secure_trainings()
            has_ended = True
    assert kills > 20
    assert contents(study) == contents(whole)


@pytest.mark.slow
def test_an_upgrade_that_is_killed_halfway_keeps_models_runs_exports_and_points_outside_the_config(tmp_path):
    def models():
        files = (file for point in FINISHED for file in (project.root / point).glob("model/[!.]*"))
        return {file: file.read_bytes() for file in files if file.name != "README.md"}

    def cards():
        """One whose scores are corrected is written anew, and the old one is set aside."""
        return {file.read_bytes() for file in project.root.glob("results/[!.]*/**/model/README.md")}

    project = unpack(tmp_path)
    experiments = yaml.safe_load((project.root / "config.yaml").read_text())["experiments"]
    experiments["causal_lm"]["percent_sample"] = 1
    project.configure(**experiments)
    export = project.root / FINISHED[-1] / "export"
    export.mkdir()
    before, files, old_cards = stored(project), models(), cards()

    log = tmp_path / "first.log"
    with log.open("w") as output:
        run = project.start(output=output)
    wait_for(lambda: run.poll() is not None or "not retrained" in log.read_text())
    os.killpg(run.pid, signal.SIGKILL)
    assert run.wait() == -signal.SIGKILL

    output = log.read_text() + project.snakemake()
    assert set(re.findall(r"\[(.*)\] training on", output)) == {"causal_lm: size all, 100%, seed 0"}
    assert "resuming from step" in output
    after = stored(project)
    assert (after["runs"], after["files"], models()) == (before["runs"], before["files"], files)
    assert len(old_cards) == len(FINISHED) and old_cards <= cards()
    assert export.exists() and (project.root / INTERRUPTED / "metrics.json").exists()
    assert (project.root / "results/summary.csv").read_text().count(",false") == 1
