import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from snaketune import SNAKEFILE
from tests.project import Project
from tests.tiny import experiment


def test_the_wheel_starts_a_project_that_runs_outside_the_checkout(materials, tmp_path):
    def run(*command, cwd=tmp_path):
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": ""})
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr

    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, SNAKEFILE.parent)
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl"))
    # The dependencies are borrowed; a folder added this way does not bring the editable checkout along.
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert run(python, "-c", "import snaketune; print(snaketune.SNAKEFILE)").startswith(str(packages))

    run(tmp_path / "venv/bin/snaketune", "init", "study")
    project = Project(tmp_path / "study", materials)
    assert "othello: causal_lm" in run(tmp_path / "venv/bin/snaketune", "check", cwd=project.root)
    project.configure(tiny=experiment("causal_lm"))
    output = run(python, "-m", "snakemake", "--cores", "16", "--resources", "gpu=2", cwd=project.root)
    assert "The report: results/report.html" in output
    assert '"logged"' in (project.root / "results/tiny/mlflow.json").read_text()
    # Another installation of the same version, here the checkout, finds nothing to do.
    assert "Nothing to be done" in project.snakemake("-n")
