"""`snaketune ui`: MLflow's pages for this project, served to this machine alone and without calls to others."""

import os
import sqlite3
import sys
from contextlib import suppress

from snaketune.tracking.connection import LOCK, SWITCHES
from snaketune.tracking.database import follow_move
from snaketune.tracking.destination import public_uri, sqlite_file, tracking_uri
from snaketune.utils.errors import UserError
from snaketune.utils.locks import locked


def serve(port: int) -> None:
    if tracking_uri().startswith("http"):
        print(f"The runs are on a server. Open {public_uri()}")
        return
    if database := sqlite_file():
        if not database.exists():
            raise UserError(f"There is no {database}. Run Snakemake first, or name the project with --directory.")
        LOCK.parent.mkdir(exist_ok=True)
        with locked(LOCK), suppress(sqlite3.Error):  # MLflow says what is wrong with it.
            follow_move(database)
    print(f"Open http://127.0.0.1:{port} and choose Model training. Ctrl-C ends this.", flush=True)
    # The store goes in the environment, since others on the machine can read a command line with its password.
    environment = os.environ | SWITCHES | {"MLFLOW_BACKEND_STORE_URI": tracking_uri(), "MLFLOW_MODEL_CATALOG_URI": ""}
    environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    command = [sys.executable, "-m", "mlflow", "ui", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.execve(sys.executable, command, environment)
