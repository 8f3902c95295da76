"""The real Hub client and `datasets`, against a stand-in for the Hub on loopback."""

import io
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.config.data import Source
from snaketune.data.download.fetch import resolved_revision
from tests.data.builders import PATHS, Study, pitch, sentences, tone, write_audio

COMMIT = "1234567890" * 4
FETCH = """
import json, sys
from snaketune.workflow.params import DownloadCorpusParams
from snaketune.data.download.fetch import fetch_corpus
from snaketune.utils.errors import UserError
for job in json.loads(sys.argv[1]):
    try:
        fetch_corpus(DownloadCorpusParams(experiment="fetching", version=1, **job))
    except UserError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        route = re.fullmatch(r"(/api)?/datasets/owner/(\w+)/?([\w-]*)/?(.*)", unquote(urlsplit(self.path).path))
        files = self.server.repositories.get(route[2]) if route else None
        if route and route[2] == "gated":
            return self.answer(403, b"", {"X-Error-Code": "GatedRepo"})
        if files is None:
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        name = route[4].partition("/")[2]
        if route[3] == "resolve":
            return self.serve_file(name, files.get(name))
        entries = [{"type": "file", "path": path, "size": len(data), "oid": "0"} for path, data in files.items()]
        if route[3] == "paths-info":
            paths = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            content = [entry for entry in entries if entry["path"] in paths]
        elif route[3] == "tree":
            if name:
                return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
            content = entries
        else:
            content = {
                "id": f"owner/{route[2]}",
                "sha": COMMIT,
                "siblings": [{"rfilename": path} for path in files],
            }
        return self.answer(200, json.dumps(content).encode(), {})

    do_HEAD = do_POST = do_GET

    def serve_file(self, name, data):
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{abs(hash(data))}"'}
        if data is None:
            return self.answer(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
        self.server.fetched.add(name)
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.answer(206, data[int(span[1]) : int(span[2]) + 1], headers)
        return self.answer(200, data, headers)

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def repositories():
    clips = {f"{hertz}.wav": Path(write_audio("a.wav", tone(hertz))).read_bytes() for hertz in (300, 700)}
    features = {"audio": {"_type": "Audio"}, "text": {"dtype": "string", "_type": "Value"}}
    speech = pa.table(
        {"audio": [{"bytes": data, "path": name} for name, data in clips.items()], "text": ["low", "high"]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    shards = {f"train-{n:05}-of-00020.parquet": parquet(pa.table({"text": sentences(50, 50 * n)})) for n in range(20)}
    configs = [{"config_name": name, "data_files": f"{name}.txt"} for name in ("de", "en")]
    card = f"---\nconfigs: {json.dumps(configs)}\n---\n"
    return {
        "big": shards,
        "speech": {"test.parquet": parquet(speech)},
        "folder": clips | {"metadata.csv": b"file_name,text\n300.wav,low\n700.wav,high\n"},
        "languages": {"README.md": card.encode(), "de.txt": b"eins\nzwei\n", "en.txt": b"one\n"},
        "script": {"script.py": b"open('ran', 'w')"},
    }


@pytest.mark.usefixtures("brief_tones")
def test_data_sets(tmp_path):
    def source(name, **more):
        return {"test": {"path": f"hf://datasets/owner/{name}", **more}}

    sound = [source("speech", split="test"), source("folder"), source("languages", config="de")]
    refused = [source(name) for name in ("gated", "gone", "script", "languages")] + [source("big", split="dev")]
    jobs = [{"source": source("big"), "max_rows": 70}, {"source": sound[1], "max_rows": 1}]
    jobs += [{"source": each} for each in sound + refused]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.repositories, hub.fetched = repositories(), set()
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", FETCH, json.dumps(jobs)]
        run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        hub.shutdown()
    assert run.returncode == 0, run.stderr
    causes = [
        "is gated",
        "does not exist",
        "only a loading script",
        "needs one of its configs",
        "no split dev",
    ]
    assert re.findall("|".join([*causes, "could not be read.*"]), run.stdout) == causes, run.stdout
    assert not Path("ran").exists()

    # With the server gone, all of this comes from the cache.
    study = Study("text", source("big"), max_rows=70)
    assert len(set(study.column("text")) & set(sentences(1000))) == 70
    assert study.column("text") != sentences(70)
    assert sum(name.startswith("train-") for name in hub.fetched) <= 4
    assert COMMIT in study.facts["notes"][0]
    assert [resolved_revision(PATHS, each) for each in (*study.data.source.test, Source(path="a"))] == [COMMIT, None]
    assert "not a uniform sample" in study.facts["notes"][1]
    assert len(Study("speech", sound[1], max_rows=1).encode("test")) == 1
    for each in sound[:2]:
        rows = Study("speech", each).encode("test")
        assert [(row["text"], pitch(row["audio"])) for row in rows] == [("low", 300), ("high", 700)]
    assert Study("text", sound[2]).column("text") == ["eins", "zwei"]
