"""The one way to MLflow: one writer at a time, little waiting for a server that is down, no leaked secret."""

import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from snaketune.tracking.database import create_if_missing, follow_move
from snaketune.tracking.destination import public_uri, sqlite_file, tracking_uri, without_secrets
from snaketune.tracking.state import Outcome
from snaketune.utils.console import log
from snaketune.utils.errors import UserError, system_error_behind
from snaketune.utils.imports import without_garbage_collection
from snaketune.utils.locks import locked
from snaketune.workflow.paths import RESULTS

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOCK = RESULTS / ".mlflow.lock"
SWITCHES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    # Nothing of the environment, or of a project that happens to be here, goes into a model.
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",
    "MLFLOW_LOCK_MODEL_DEPENDENCIES": "false",
}
_FIRST_REQUEST = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "5", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
_LATER_REQUESTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}


class TrackingError(Exception):
    """MLflow could not be written to. The message is free of credentials."""


@contextmanager
def connected() -> Iterator["MlflowClient"]:
    try:
        mlflow = import_mlflow()  # before the lock is taken, since it takes longer than the logging
        RESULTS.mkdir(exist_ok=True)
        if database := sqlite_file():
            with locked(LOCK):
                create_if_missing(database)
                follow_move(database)
        with _unless_set(_FIRST_REQUEST):
            client = mlflow.MlflowClient(tracking_uri())
            client.search_experiments(max_results=1)
        with locked(LOCK), _unless_set(_LATER_REQUESTS):
            yield client
    except UserError:
        raise
    except Exception as error:
        print(without_secrets(traceback.format_exc()), file=sys.stderr)
        raise TrackingError(without_secrets(_first_cause(error))) from None


def log_or_postpone(write: Callable[["MlflowClient"], Outcome]) -> Outcome:
    """A failed job would keep Snakemake from starting further trainings, so a fault here is a warning."""
    try:
        with connected() as client:
            return write(client)
    except TrackingError as error:
        # It alone holds the earlier champions, so it is never to be deleted.
        is_damaged = sqlite_file() and any(words in str(error) for words in ("malformed", "not a database"))
        advice = " The database is damaged: move it away and keep it, and a new one is made." if is_damaged else ""
        log.warning(
            "Warning: could not log to MLflow at %s (%s). Nothing is lost: the next run catches up.%s",
            public_uri(),
            error,
            advice,
        )
        return Outcome("pending")


def _first_cause(error: BaseException) -> str:
    """Gives `Connection refused`, rather than the four messages that are wrapped around it."""
    error = system_error_behind(error)
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def import_mlflow() -> ModuleType:
    os.environ.update(SWITCHES)  # Each time, since a fork has the module but an environment of its own.
    with without_garbage_collection():
        import mlflow

        if not tracking_uri().startswith("http"):
            import mlflow.store.db.utils
            import mlflow.store.tracking.sqlalchemy_store

            # It would wait minutes for a database server that is down, and has no setting for that.
            mlflow.store.db.utils.MAX_RETRY_COUNT = 1
    # These quote addresses with their passwords. What matters comes back as an exception.
    for name in ("mlflow", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    return mlflow


@contextmanager
def _unless_set(variables: dict[str, str]) -> Iterator[None]:
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
