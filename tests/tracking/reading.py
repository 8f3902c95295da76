"""Reading MLflow back, as a user's script would."""

import os
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import mlflow

from snaketune.tracking.destination import tracking_uri
from tests.tracking.made_up import NAME


def forget_stores():
    """MLflow remembers a store by its address, which here is relative. The workflow's jobs start afresh."""
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as Registry
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
    from mlflow.tracking._model_registry.utils import _get_store_registry
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache, _tracking_store_registry

    for stores in (_tracking_store_registry, _get_store_registry()):
        stores._get_store_with_resolved_uri.cache_clear()
    for cache in (SqlAlchemyStore._engine_map, Registry._engine_map, _artifact_repos_cache):
        cache.clear()


def client():
    return mlflow.MlflowClient(tracking_uri())


def all_runs():
    return client().search_runs([client().get_experiment_by_name(NAME).experiment_id])


def point_runs():
    return [run for run in all_runs() if "percent_sample" in run.data.params]


def curve(run_id, name):
    return sorted((metric.step, metric.value) for metric in client().get_metric_history(run_id, name))


def artifact(run_id, path):
    return Path(client().download_artifacts(run_id, path)).read_text()


def champion():
    return client().get_model_version_by_alias(NAME, "champion")


def everything():
    """All that MLflow holds of the experiment, less ids and times."""
    return sorted(
        (
            run.info.run_name,
            run.info.status,
            sorted(run.data.params.items()),
            sorted(item for item in run.data.tags.items() if item[0] != "mlflow.parentRunId"),
            [(name, curve(run.info.run_id, name)) for name in sorted(run.data.metrics)],
            sorted((given.dataset.name, given.dataset.digest) for given in run.inputs.dataset_inputs),
            [file.path for file in client().list_artifacts(run.info.run_id)],
        )
        for run in all_runs()
    )
