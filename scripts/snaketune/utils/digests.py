"""Short names for content, the same on every machine."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xxhash


def digest_json(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def digest_files(paths: Iterable[Path]) -> str:
    """Covers names and bytes, but not the folder, so that it survives a move."""
    return digest_json(sorted((path.name, digest_file(path)) for path in paths))


def files_in(folder: Path) -> list[Path]:
    """Gives a folder's own files, less hidden ones such as Snakemake's timestamp."""
    return sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
