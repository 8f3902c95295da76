"""New projects that use the shipped workflow."""

import json
from pathlib import Path

from snaketune import SNAKEFILE
from snaketune.config.messages import did_you_mean
from snaketune.config.schema import config_schema
from snaketune.utils.errors import UserError

WORKFLOW = SNAKEFILE.parent

_SNAKEFILE = '''"""Run with: snakemake --cores 16 --resources gpu=2"""

from snaketune import SNAKEFILE


include: SNAKEFILE


rule default:
    default_target: True
    localrule: True
    input:
        rules.all.input,
'''
_IGNORED = "/.snakemake/\n/results/\n/mlflow.db*\n/mlruns/\n"
_SCHEMA_HINT = "# yaml-language-server: $schema=config.schema.json\n"


def recipe_names() -> list[str]:
    return sorted(path.stem for path in (WORKFLOW / "recipes").glob("*.yaml"))


def create_project(folder: Path, recipe: str | None) -> None:
    names = recipe_names()
    if recipe and recipe not in names:
        raise UserError(f"There is no recipe {recipe}.{did_you_mean(recipe, names)} There are: {', '.join(names)}.")
    config = WORKFLOW / (f"recipes/{recipe}.yaml" if recipe else "config.yaml")
    profiles = sorted(WORKFLOW.glob("profiles/*/config.yaml"))
    files = {
        "Snakefile": _SNAKEFILE,
        "config.yaml": _SCHEMA_HINT + config.read_text(encoding="utf-8"),
        "config.schema.json": json.dumps(config_schema(), indent=2) + "\n",
        **{str(path.relative_to(WORKFLOW)): path.read_text(encoding="utf-8") for path in profiles},
    }
    if present := [name for name in files if (folder / name).exists()]:
        raise UserError(f"{folder} already has {', '.join(present)}. Nothing was written; choose another folder.")
    if not (folder / ".gitignore").exists():
        files[".gitignore"] = _IGNORED
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")
