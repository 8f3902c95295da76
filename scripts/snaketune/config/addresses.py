"""The address of a download, which may hold a key anywhere: in its query, its path or before its host.

So only its host and its file's name are shown or stored. The whole of it reaches the download in the environment.
"""

import hashlib
import json
import os
import re
from typing import Any
from urllib.parse import urlsplit

from snaketune.utils.errors import UserError

_VARIABLE = "SNAKETUNE_ADDRESSES"
_HIDDEN = re.compile(r"https?://[^/@]+/\.\.\./[^/?]*#[0-9a-f]{8}")
_whole: dict[str, str] = {}


def hidden(address: str) -> str:
    """Gives `https://host/.../name#digest`. The digest tells a changed address, and is too short to give a key away."""
    if not re.match("https?://", address, re.IGNORECASE) or _HIDDEN.fullmatch(address):
        return address
    try:
        parts = urlsplit(address)
        _ = parts.port
    except ValueError:  # Its message would quote the address.
        raise ValueError("this is no valid address; in a password, write / as %2F and # as %23") from None
    start = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    if address == f"{start}/{file_name(address)}":
        return address
    short = f"{start}/.../{file_name(address)}#{hashlib.sha256(address.encode()).hexdigest()[:8]}"
    _whole[short] = address
    return short


def file_name(address: str) -> str:
    # Zenodo's addresses end in `<name>/content`.
    return re.split("[;&]", urlsplit(address).path.removesuffix("/content").rpartition("/")[2])[0]


def with_hidden_addresses(settings: Any) -> Any:
    """For settings that were stored with whole addresses."""
    if isinstance(settings, list):
        return list(map(with_hidden_addresses, settings))
    if not isinstance(settings, dict):
        return settings
    return {
        key: hidden(value) if key == "path" and isinstance(value, str) else with_hidden_addresses(value)
        for key, value in settings.items()
    }


def pass_on_to_jobs() -> None:
    if _whole:
        os.environ[_VARIABLE] = json.dumps(_whole)


def whole(address: str) -> str:
    if not _HIDDEN.fullmatch(address):
        return address
    if found := _whole.get(address) or json.loads(os.environ.get(_VARIABLE, "{}")).get(address):
        return found
    raise UserError(f"{address} is shortened, since an address may hold a key. Put the whole one into the config.")
