import tomllib
from pathlib import Path
from unittest.mock import Mock

import pytest

from snaketune.utils import versions
from snaketune.utils.errors import UserError


def test_the_bounds_are_those_of_the_package():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert {name + bounds for name, bounds in versions.SUPPORTED.items()} <= set(project["dependencies"])


@pytest.mark.parametrize("torch", ["2.11.0+cu128", "2.11.0a0+a6c236b.nv26.3", "2.13.0.dev20261201"])
def test_builds_of_a_supported_version_pass(monkeypatch, torch):
    monkeypatch.setattr(versions, "version", {"torch": torch, "transformers": "5.17.0"}.get)
    versions.require_supported_versions()


@pytest.mark.parametrize(
    ("torch", "transformers", "message"),
    [
        ("2.9.1+cu128", "5.17.0", r"torch 2.9.1\+cu128 is not supported. Run: pip install 'torch>=2.11,<2.14'$"),
        ("2.11.0", "6.0.0rc1", "transformers 6.0.0rc1 is not supported. Run: pip install 'transformers>=5.17,<6'"),
        (None, "5.16.2", "torch is missing, and transformers 5.16.2 is not supported"),
    ],
)
def test_others_are_refused_with_what_to_install(monkeypatch, torch, transformers, message):
    monkeypatch.setattr(versions, "version", {"torch": torch, "transformers": transformers}.get)
    with pytest.raises(UserError, match=message):
        versions.require_supported_versions()


def test_planning_and_the_ranks_both_check(project, monkeypatch):
    from snaketune.training.worker import work

    old = project.root / "site/transformers-5.16.0.dist-info"
    old.mkdir(parents=True)
    (old / "METADATA").write_text("Name: transformers\nVersion: 5.16.0\n")
    monkeypatch.syspath_prepend(old.parent)
    monkeypatch.setenv("PYTHONPATH", str(old.parent), prepend=":")
    assert "cannot start:\ntransformers 5.16.0 is not supported" in project.snakemake("-n", succeeds=False)
    for name in ("start_logging", "OFFLINE"):  # They would outlast this test.
        monkeypatch.setattr(f"snaketune.training.worker.{name}", {} if name == "OFFLINE" else Mock())
    with pytest.raises(UserError, match=r"transformers 5\.16\.0 is not supported"):
        work(Mock())
