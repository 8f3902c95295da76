"""What a run prints: real Snakemake, on the stand-in trainings."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from snaketune import SNAKEFILE
from snaketune.report.render.page import write_page
from tests.workflow import stand_ins
from tests.workflow.cheap_project import CheapProject


@pytest.fixture
def study(tmp_path):
    return CheapProject(tmp_path / "study", a={"percent_sample": [1, 0.25, 0.5]})


def test_the_output_is_the_studys_own_and_small_points_come_first(study, monkeypatch):
    monkeypatch.setattr(stand_ins, "write_page", write_page)
    output = study.snakemake().output
    assert not re.search(r"jobid|rule \w+:|Job stats|SNAKEMAKE|steps \(|\x1b", output), output
    assert "rule train:" in next(study.root.glob(".snakemake/log/*.log")).read_text()
    assert re.findall(r"size all, (\d+)%, seed 0\] test perplexity [\d.]+ \(", output) == ["25", "50", "100"]
    [named] = re.findall(r"Best model: (\S+)", output)
    assert named == json.loads((study.root / "results/a/forecast.json").read_text())["champion"]
    assert (study.root / named).is_dir()
    assert "snaketune ui" in output and "mlflow ui" not in output
    assert "Nothing to be done" in study.snakemake().output


@pytest.mark.parametrize("flag", ["-p", "-n"])
def test_a_flag_brings_the_job_blocks_back(study, flag):
    output = study.snakemake(flag).output
    assert (output.count("rule train:"), "reason: " in output, "Job stats" in output) == (3, True, True)


def test_until_audit_prints_the_figures_of_the_corpus(study):
    output = study.snakemake("--until", "audit").output
    assert "a: 24 rows read, 24 kept" in output
    assert re.search(r"train: 18 rows, \d+ to \d+ tokens each", output)


def test_plain_snakemake_on_a_terminal_draws_a_bar_and_ends_with_the_cause(study):
    study.corpus.write_text("too few rows\n")
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    command = [sys.executable, "-m", "snakemake", "-s", str(SNAKEFILE)]
    run = subprocess.Popen(command, cwd=study.root, env=os.environ | {"TERM": "xterm"}, **streams)
    os.close(terminal)
    written = b""
    with suppress(OSError):  # at its end
        while chunk := os.read(screen, 4096):
            written += chunk
    output = written.decode()
    assert run.wait() == 1
    assert re.search(r"\| {20}\| 0 of 4 scored after 00:\d\d", output), output
    ending = output.rpartition("\x1b[K")[2]
    assert re.search(r"\[a\] Error: .*\n  Its log: results/a/logs/preprocess.log", ending), ending
    assert ending.rstrip().endswith("snaketune report")
    assert "snaketune.steps" not in output
