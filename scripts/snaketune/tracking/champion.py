"""Registering an experiment's best model. Neither torch nor transformers is imported."""

import re
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from snaketune.config.experiment import Experiment
from snaketune.config.tasks import DESCRIPTIONS
from snaketune.evaluation.ngram import KENLM_PACKAGE
from snaketune.tracking import descriptions
from snaketune.tracking.destination import local_folder
from snaketune.tracking.runs import CHAMPION_TAG, ExperimentRuns, point_name
from snaketune.utils.console import log
from snaketune.utils.digests import digest_json, files_in
from snaketune.utils.weight_files import CHAT_FILE, type_to_run_in
from snaketune.workflow.adapter_folder import base_of, is_adapter
from snaketune.workflow.model_cache import has_dropped_weights
from snaketune.workflow.results import Result
from snaketune.workflow.scored_model import as_scored

if TYPE_CHECKING:
    from mlflow.entities import Run

ALIAS = "champion"
_MODEL_CODE = Path(__file__).with_name("served_model.py")
_SPEECH_CODE = {"transcriber": Path(__file__).parents[1] / "tasks/speech/transcriber.py"}
_CHAT_CODE = {"chat": Path(__file__).parents[1] / "tasks/text/causal_lm/chat.py"}
_SEARCH_CODE = {"beam_search": Path(__file__).parents[1] / "evaluation/ngram/beam_search.py"}
"""Standalone modules that the model's code loads by these names."""


def register_champion(
    runs: ExperimentRuns, run: "Run", result: Result, settings: Experiment, remark: str
) -> str | None:
    """Gives the address of its files, or None if it could not."""
    client, name, run_id = runs.client, runs.registered_name, run.info.run_id
    artifact = _artifact(result)
    source = f"{run.info.artifact_uri}/{artifact}"
    if not _is_uploaded(runs, run, artifact):
        if not result.model.is_dir() or has_dropped_weights(result.model):
            log.warning("The champion is not registered in MLflow, since %s has no weights.", result.model)
            return None
        runs.delete_artifacts(run, [artifact])
        with as_scored(result.paths) as weights:
            _upload(runs, run_id, result, weights, settings)
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    runs.describe_model(descriptions.of_model(name, result))
    of_run = client.search_model_versions(f"name = '{name}' AND run_id = '{run_id}'")
    if versions := [each for each in of_run if each.source.endswith(f"/{artifact}")]:
        number = versions[0].version
    else:
        number = client.create_model_version(name, source, run_id, description=descriptions.of_version(result)).version
        log.info("registered %s in MLflow as models:/%s@%s%s", point_name(result.point), name, ALIAS, remark)
    client.set_registered_model_alias(name, ALIAS, number)
    for earlier in runs.search(f"tags.{CHAMPION_TAG} = 'true' AND attributes.run_id != '{run_id}'"):
        runs.set_tags(earlier, {CHAMPION_TAG: "false"})
        runs.describe(earlier, descriptions.without_loading(runs.description(earlier)))
    runs.set_tags(run, {CHAMPION_TAG: "true"})
    runs.describe(run, descriptions.of_result(name, result, is_champion=True))
    return source


def _is_uploaded(runs: ExperimentRuns, run: "Run", artifact: str) -> bool:
    """`MLmodel` goes last. It records the sizes of the others, of which some may have been deleted since."""
    if not runs.has_artifact(run, f"{artifact}/MLmodel"):
        return False
    if not (folder := local_folder(f"{run.info.artifact_uri}/{artifact}")):
        return True
    recorded = re.search(r"^model_size_bytes: (\d+)$", (folder / "MLmodel").read_text(errors="replace"), re.MULTILINE)
    there = sum(_size(folder / "artifacts" / part) for part in ("transformers", "base"))
    return recorded is not None and there >= int(recorded[1]) and (folder / _MODEL_CODE.name).exists()


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("[!.]*") if file.is_file())


def _artifact(result: Result) -> str:
    """Another language model leaves the training and its run as they are, but makes another model to serve."""
    if not result.point:  # Its run also outlasts a change of language or of chat template.
        return f"model_{digest_json([result.scored['tokenizer_hash'], result.scored.get('search')])[:8]}"
    return f"model_{digest_json(result.scored['search'])[:8]}" if "search" in result.scored else "model"


def _upload(runs: ExperimentRuns, run_id: str, result: Result, weights: Path, settings: Experiment) -> None:
    """Uploads a copy of its own, so that retraining leaves it alone."""
    with tempfile.TemporaryDirectory() as scratch:
        artifact = _artifact(result)
        base = base_of(weights) if is_adapter(weights) else None
        wrapper = _save_wrapper(Path(scratch), result, weights, settings, base)
        for file in files_in(base) if base else ():
            runs.client.log_artifact(run_id, str(file), f"{artifact}/artifacts/base")
        runs.client.log_artifacts(run_id, str(weights), f"{artifact}/artifacts/transformers")
        for file in sorted(wrapper.rglob("*"), key=lambda file: file.name == "MLmodel"):
            if file.is_file():
                runs.client.log_artifact(run_id, str(file), (artifact / file.parent.relative_to(wrapper)).as_posix())


def _save_wrapper(scratch: Path, result: Result, weights: Path, settings: Experiment, base: Path | None) -> Path:
    """Saves the pyfunc model around an empty folder: given the weights, MLflow would copy them once more."""
    import mlflow.pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ParamSchema, ParamSpec

    pipeline = DESCRIPTIONS[settings.task].pipeline
    packages = ["torch", "transformers", *(["soundfile", "soxr"] if "speech" in pipeline else [])]
    has_search = "search" in result.scored
    packages += [KENLM_PACKAGE] if has_search else []
    packages += ["peft"] if base else []
    made_with = (result.run or result.scored).get("versions", {})
    versions = {package: made_with.get(package) or version(package) for package in packages}
    # Without the likes of "+cpu", which pip would not find.
    requirements = [f"{package}=={number.partition('+')[0]}" for package, number in versions.items()]
    chats = (weights / CHAT_FILE).exists()
    length = ModelSignature(params=ParamSchema([ParamSpec("max_new_tokens", "integer", 512 if chats else 32)]))
    placeholder, wrapper = scratch / "transformers", scratch / "wrapper"
    placeholder.mkdir()
    artifacts = {"transformers": placeholder} | (_SPEECH_CODE if "speech" in pipeline else _CHAT_CODE if chats else {})
    artifacts |= _SEARCH_CODE if has_search else {}
    if base:
        (artifacts.setdefault("base", scratch / "base")).mkdir()
    # It asks for a type hint and an example of the input, and would import torch to try them.
    with warnings.catch_warnings(record=True):
        mlflow.pyfunc.save_model(
            str(wrapper),
            python_model=str(_MODEL_CODE),
            artifacts={name: str(path) for name, path in artifacts.items()},
            model_config={
                "pipeline": pipeline,
                "dtype": type_to_run_in(base) if base else "auto",
                "trust_remote_code": settings.model.trust_remote_code,
            },
            signature=length if pipeline == "text-generation" else False,
            pip_requirements=requirements,
        )
    description = Model.load(wrapper)
    description.model_size_bytes = _size(weights) + sum(
        file.stat().st_size for file in (files_in(base) if base else ())
    )
    description.save(wrapper / "MLmodel")
    return wrapper
