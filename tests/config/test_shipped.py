import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from snaketune import SNAKEFILE
from snaketune.config.load import load_study
from snaketune.config.reference import with_reference
from snaketune.config.schema import config_schema
from snaketune.errors import UserError
from snaketune.planning.project import create_project

ROOT = SNAKEFILE.parent
CONFIGS = [*ROOT.glob("config*.yaml"), *ROOT.glob("recipes/*.yaml")]


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.name)
def test_shipped_configs_pass_the_settings_and_the_schema(config):
    assert load_study([config], {}).experiments
    jsonschema.validate(yaml.safe_load(config.read_text()), config_schema())


@pytest.mark.parametrize(
    "faulty", [{"train": {"learning_rat": 1}}, {"task": "asr"}, {"data": {"source": {"trian": "x"}}}]
)
def test_the_schema_finds_typos(faulty):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"experiments": {"a": faulty}}, config_schema())


def test_the_config_reference_is_current():
    page = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    assert page == with_reference(page), "run `make docs`"


def test_pip_and_conda_pin_the_same_versions():
    for_conda = yaml.safe_load((ROOT / "envs/environment.yaml").read_text())["dependencies"][-1]["pip"]
    assert {"torch==2.13.0"} < set(for_conda) < set((ROOT / "envs/requirements.txt").read_text().split())


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"already has config\.yaml"):
        create_project(tmp_path, "gpt2-othello")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("config.yaml", "mine")]


def test_check_lists_the_points_and_planning_imports_nothing_heavy():
    code = "import sys, snaketune.cli as cli, snaketune.planning.run; cli.main(); print(*sys.modules)"
    command = [sys.executable, "-c", code, "check", "--configfile", str(Path(ROOT, "config.yaml"))]
    *lines, modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert "  size 1600, 25%, seed 0: 400 rows" in lines
    assert not {"torch", "transformers", "pandas", "pyarrow", "mlflow"} & set(modules.split())
