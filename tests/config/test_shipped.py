import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import jsonschema
import pytest
import yaml

from snaketune import SNAKEFILE
from snaketune.cli import commands as cli
from snaketune.cli.init import create_project, recipe_names
from snaketune.config.experiment import Experiment
from snaketune.config.load import load_study
from snaketune.config.reference import with_reference
from snaketune.config.schema import config_schema
from snaketune.data.download.pretrained import fetch_model
from snaketune.launch.budget import settle_budget
from snaketune.report.lock_files import lock_config
from snaketune.utils.errors import UserError
from snaketune.workflow.params import DownloadModelParams, StudyParams
from snaketune.workflow.paths import CONFIG_LOCK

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


def test_planning_imports_nothing_heavy():
    code = "import sys, snaketune.cli.commands, snaketune.planning.run; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "transformers", "pandas", "pyarrow", "mlflow"} & set(modules.split())


@pytest.mark.parametrize("recipe", recipe_names())
def test_a_recipe_fits_the_budget_of_the_command_that_init_prints(recipe, tmp_path, capsys):
    cli.init(Namespace(folder=tmp_path, recipe=recipe))
    gpus = int(capsys.readouterr().out.rsplit("gpu=")[1])
    experiments = load_study([tmp_path / "config.yaml"], {}).experiments
    assert settle_budget(experiments, gpus, 16, visible=8, is_local=True).gpus == (5 if "common" in recipe else 2)


def test_the_lock_file_pins_a_branch_to_its_commit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.json").touch()
    monkeypatch.setattr("snaketune.data.download.pretrained._from_hub", lambda *_: (tmp_path, "c0ffee"))
    settings = {"task": "causal_lm", "data": {"source": "x"}, "model": {"pretrained": "a/b", "revision": "main"}}
    experiment = Experiment.model_validate(settings)
    fetch_model(DownloadModelParams.of("a", experiment))
    lock_config(StudyParams(version=1, experiments={"a": experiment}))
    assert load_study([CONFIG_LOCK], {}).experiments["a"].model.revision == "c0ffee"
