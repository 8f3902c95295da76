"""Archives, and downloads from a server on loopback."""

import gzip
import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from snaketune.config.load import load_study
from snaketune.data.download.archives import unpacked
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.paths import CACHE
from tests.data.builders import PATHS, Study, sentences, write, write_speech
from tests.workflow.cheap_project import CheapProject

pytestmark = pytest.mark.usefixtures("brief_tones")

TEXT = "\n".join(sentences(40)).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        is_cut = self.server.requests <= self.server.failures
        self.wfile.write((body or b"")[: 10 if is_cut else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.failures = {"/a.txt": TEXT}, 0, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_cut_download_is_tried_again_and_then_cached(server):
    server.failures = 2
    source = {"path": f"{server.url}/a.txt", "sha256": hashlib.sha256(TEXT).hexdigest().upper()}
    assert [Study("text", source).column("text") for _ in range(2)] == [sentences(40)] * 2
    assert server.requests == 3


def test_failures_name_their_cause_and_leave_nothing(server):
    server.files["/page"] = b"<!DOCTYPE html><p>Sign in"
    for source, message in [
        ({"path": f"{server.url}/a.txt", "sha256": "0" * 64}, "does not have the sha256"),
        (f"{server.url}/gone.txt", "404"),
        (f"{server.url}/page", "is a web page"),
    ]:
        with pytest.raises(UserError, match=message):
            Study("text", source)
    assert {path.suffix for path in (CACHE / "downloads").iterdir()} <= {".lock"}


@pytest.mark.parametrize(
    "path", ["/a.txt?rlkey=MADEUP&dl=1", "/s/MADEUP/a.txt", "/a.txt;id=MADEUP", "/a.txt", "/gone?jwt=MADEUP"]
)
def test_a_key_in_an_address_is_left_in_no_file_but_the_config(server, path):
    server.files |= {} if "gone" in path else {path: TEXT}
    address = server.url + path if "MADEUP" in path else server.url.replace("//", "//me:MADEUP@") + path
    project = CheapProject("study", a={"data": {"source": address}}).snakemake(status=int("gone" in path))
    files = [file for file in project.root.rglob("*") if file.is_file() and b"MADEUP" in file.read_bytes()]
    assert files == [project.root / "config.yaml"]
    assert "MADEUP" not in project.output + project.snaketune("status")
    assert ("404" if "gone" in path else f"downloading {server.url}/.../a.txt#") in project.output


@pytest.mark.parametrize("data", ["{source: %s}", "'%s'", "{source: a.txt, extra_tests: '%s'}"])
def test_a_mistake_in_the_config_shows_no_key(data):
    config = "experiments:\n  a:\n    task: causal_lm\n    model: a/b\n    data: " + data
    with pytest.raises(UserError) as refused:
        load_study([Path(write("config.yaml", config % "https://127.0.0.1/a.txt?rlkey=MADEUP"))], {})
    assert "MADEUP" not in str(refused.value)


def test_a_lock_file_asks_for_the_whole_address_where_it_has_to_download():
    with pytest.raises(UserError, match="Put the whole one into the config"):
        Study("text", "https://127.0.0.1/.../a.txt#0123abcd")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_a_downloaded_archive_survives_a_move(server, kind, tmp_path, monkeypatch):
    write_speech(f"{tmp_path}/packed/set", 12)
    archive = Path(shutil.make_archive(f"{tmp_path}/set", kind, tmp_path / "packed"))
    server.files[f"/{archive.name}"] = archive.read_bytes()
    study = Study("speech", f"{server.url}/{archive.name}")
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "moved"))
    assert len(study.encode("size_all")) == study.sizes["train"]
    assert study.column("id")[0] == "0.wav"
    assert str(tmp_path) not in str(read_json(PATHS.download("corpus")))


def test_a_demo_corpus():
    study = Study("text", "demo:othello", max_rows=50)
    assert (study.facts["read"], study.facts["has_ids"]) == (50, True)


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_no_member_lands_outside(kind, is_absolute, tmp_path):
    outside = str(tmp_path) if is_absolute else "../../../../.."
    if kind == "zip":
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr(f"{outside}/escaped.txt", "")
    else:
        with tarfile.open("a.tar", "w") as archive:
            if kind == "link":
                link = tarfile.TarInfo("door")
                link.type, link.linkname = tarfile.SYMTYPE, outside
                archive.addfile(link)
            archive.addfile(tarfile.TarInfo(f"{'door' if kind == 'link' else outside}/escaped.txt"), io.BytesIO())
    with pytest.raises(UserError, match="is refused"):
        Study("text", "a.*")
    assert not list(tmp_path.rglob("escaped.txt"))


def test_links_inside_a_tar_are_followed():
    with tarfile.open("a.tar", "w") as archive:
        archive.add(write("real.txt", "one\n"), "set/deep/real.txt")
        for name, kind, target in [("soft", tarfile.SYMTYPE, "deep/real.txt"), ("hard", tarfile.LNKTYPE, "set/soft")]:
            link = tarfile.TarInfo(f"set/{name}")
            link.type, link.linkname = kind, target
            archive.addfile(link)
    folder = unpacked(Path("a.tar"))
    assert [(folder / name).read_text() for name in ("soft", "hard")] == ["one\n"] * 2


def test_a_huge_member_is_refused_by_its_header():
    member = tarfile.TarInfo("huge.txt")
    member.size = 1 << 32
    Path("a.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(1024)))
    with pytest.raises(UserError, match="over 200 times its size"):
        Study("text", "a.tar.gz")


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_damaged_archive(name):
    with pytest.raises(UserError, match="cannot be unpacked"):
        Study("text", write(name, "not an archive"))


def test_a_zip_with_windows_separators():
    write_speech("set", 3)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("set\\", "")
        for path in Path("set").iterdir():
            archive.writestr(
                f"set\\{'clips/' * (path.suffix == '.wav')}{path.name}".replace("/", "\\"), path.read_bytes()
            )
    assert Study("speech", {"test": "a.zip"}).column("id") == ["0.wav", "1.wav", "2.wav"]
