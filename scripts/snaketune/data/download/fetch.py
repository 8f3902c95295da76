"""Bringing remote and generated sources into the cache. No later step touches the network."""

import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from snaketune.config import addresses
from snaketune.config.data import DEMO_PREFIX, Source, all_sources
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, read_json_if_whole, write_json
from snaketune.workflow.cache import cached_folder
from snaketune.workflow.params import DownloadCorpusParams, fetched_source
from snaketune.workflow.paths import ExperimentPaths

RETRIES = 3
_FORMAT = 1
_ENTRY = ".entry.json"


def fetch_corpus(params: DownloadCorpusParams) -> None:
    entries = {}
    for _, source in all_sources(params.source, params.extra_tests, params.always):
        if source.kind != "local":
            folder = _fetch(source, params)
            entry = read_json(folder / _ENTRY)
            entries[_name(source)] = entry | {"path": str(folder / entry["path"]), "source": _given(source)}
    write_json(params.paths.download("corpus"), {"format": _FORMAT, "sources": entries})


def fetched(paths: ExperimentPaths, source: Source) -> dict[str, Any]:
    """Its `path`, and for a Hub data set its `revision` and whether `max_rows` left it `cut`."""
    entry = _entry(paths, source)
    if not entry or not Path(entry["path"]).exists():
        raise UserError(f"{source.path} is no longer in the cache. Run again to fetch it.")
    return entry


def resolved_revision(paths: ExperimentPaths, source: Source) -> str | None:
    """The commit at which a Hub data set was fetched. None for other sources, and before the download."""
    return _entry(paths, source).get("revision")


def _entry(paths: ExperimentPaths, source: Source) -> dict[str, Any]:
    record = paths.download("corpus")
    by_name = read_json_if_whole(record).get("sources", {}).get(_name(source))
    return by_name or fetched_source(paths, _given(source))


def _given(source: Source) -> dict[str, str]:
    return source.model_dump(exclude_defaults=True)


def _name(source: Source) -> str:
    return " ".join(_given(source).values())


def _fetch(source: Source, params: DownloadCorpusParams) -> Path:
    if source.kind == "url":
        key = [addresses.whole(source.path), (source.sha256 or "").lower()]
        return cached_folder("downloads", key, lambda folder: _download(source, folder))
    if source.kind == "hub":
        from snaketune.data.download.hub import store_data_set

        return cached_folder(
            "hub",
            [_name(source), params.max_rows, params.seed],
            lambda folder: write_json(folder / _ENTRY, store_data_set(source, folder, params.max_rows, params.seed)),
        )
    from snaketune import demo

    def generate(folder: Path) -> None:
        made = demo.generate(source.path.removeprefix(DEMO_PREFIX), folder, params.max_rows)
        write_json(folder / _ENTRY, {"path": str(made.resolve().relative_to(folder.resolve()))})

    return cached_folder("demo", [source.path, demo.VERSION, params.max_rows], generate)


def _download(source: Source, folder: Path) -> None:
    import pooch
    import requests
    from tqdm import tqdm

    address = addresses.whole(source.path)
    name = re.sub(r"[^\w.-]", "_", unquote(addresses.file_name(address)).rpartition("/")[2]).lstrip(".")[-120:]
    name = name or "download"
    log.info("downloading %s", source.path)
    # What the libraries say quotes the address with its key.
    pooch.get_logger().disabled = True
    store = pooch.Pooch(folder, "", {name: source.sha256}, {name: address}, retry_if_failed=RETRIES)
    with tqdm(total=1, unit="B", unit_scale=True, file=sys.stdout, disable=None, leave=False) as bar:
        try:
            store.fetch(name, downloader=pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 20, timeout=60))
        except requests.RequestException as error:
            answer = error.response
            cause = type(error).__name__ if answer is None else f"{answer.status_code} {answer.reason}"
            raise UserError(
                f"{source.path} could not be downloaded in {RETRIES + 1} tries: {cause}. "
                "Check the address, or download the file yourself and give its path."
            ) from None
        except ValueError as error:
            cause = str(error).replace(address, source.path)
            raise UserError(f"{source.path} does not have the sha256 that the config gives: {cause}") from None
    with (folder / name).open("rb") as file:
        if file.read(200).lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise UserError(f"{source.path} is a web page, not a corpus. Give the address of the file itself.")
    write_json(folder / _ENTRY, {"path": name})
