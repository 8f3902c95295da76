"""Where runs go, and keeping the credentials for it out of all that is written."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

DEFAULT_URI = "sqlite:///mlflow.db"
_SECRET_VARIABLES = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
_HIDDEN = "***"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_URI


def sqlite_file() -> Path | None:
    match = re.match(r"sqlite(?:\+\w+)?:///([^?]+)", tracking_uri())
    return Path(match[1]).absolute() if match else None


def public_uri() -> str:
    if sqlite_file():
        return tracking_uri().partition("?")[0]
    # Up to the last "@", since people paste passwords without escaping them.
    return re.sub(r"^([\w+]+://)?.*@", r"\1", tracking_uri()).partition("?")[0]


def without_secrets(message: str) -> str:
    """Cleans what libraries say: they quote the address whole, or the piece of it that they could not parse."""
    secrets = {os.environ.get(name, "") for name in _SECRET_VARIABLES}
    if not sqlite_file():
        login, _, address = tracking_uri().split("://", 1)[-1].rpartition("@")
        pieces = re.split(r"[:/@#?]", login) + re.findall(r"[?&][^=]*=([^&]*)", address)
        secrets |= {*pieces, *map(unquote, pieces)}
    for secret in sorted(secrets - {""}, key=len, reverse=True):
        message = re.sub(re.escape(secret), _HIDDEN, message, flags=re.IGNORECASE)
    return message


def local_folder(artifact_uri: str) -> Path | None:
    """Gives None for artifacts that are kept elsewhere. MLflow unquotes a plain path too."""
    return Path(unquote(artifact_uri.removeprefix("file://"))) if artifact_uri.startswith(("/", "file:///")) else None
