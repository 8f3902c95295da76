"""The real Hub client, offline, over a cache that the tests fill."""

from pathlib import Path

import pytest
from huggingface_hub import constants

from snaketune.data.download.pretrained import fetch_model
from snaketune.utils.digests import digest_files
from snaketune.utils.files import read_json
from snaketune.workflow.params import DownloadModelParams

COMMIT, LATER_COMMIT = "1" * 40, "2" * 40
RELEASED = ["config.json", "model.safetensors", "vocab.txt"]
NEEDED = [*RELEASED, "bpe.codes", "chat_template.jinja", "qwen.tiktoken"]
STRAYS = ["pytorch_model.bin", "consolidated.safetensors", "modeling.py", "tf_model.h5", "LICENSE"]


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("snaketune.data.download.pretrained.require_whole_weights", lambda _: None)  # They are names.

    def add(names, commit=COMMIT):
        folder = tmp_path / "hub/models--owner--model/snapshots" / commit
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).write_text(name + commit)
        return [folder / name for name in names]

    return add


def fetched(name="a", revision=COMMIT, **more):
    params = DownloadModelParams(experiment=name, version=1, pretrained="owner/model", revision=revision, **more)
    fetch_model(params)
    return read_json(params.paths.download("model"))


def test_the_digest_covers_what_is_fetched_and_nothing_else_in_the_caches(hub_cache):
    digest = digest_files(hub_cache(NEEDED))
    assert fetched()["digest"] == digest
    hub_cache(STRAYS)
    record = fetched()
    assert record["digest"] == digest
    assert sorted(path.name for path in Path(record["folder"]).glob("[!.]*")) == sorted(NEEDED)
    assert fetched("with_code", trust_remote_code=True)["digest"] != digest
    assert fetched()["digest"] == digest


def test_only_the_adapter_of_the_language_is_fetched_and_the_digest_stays(hub_cache):
    config, *_ = hub_cache([*RELEASED, "adapter.deu.safetensors", "adapter.swe.safetensors"])
    config.write_text('{"adapter_attn_dim": 16}')
    digest = fetched()["digest"]
    record = fetched(languages=["deu-CH", "gsw"])
    assert [path.name for path in Path(record["folder"]).glob("adapter*")] == ["adapter.deu.safetensors"]
    assert record["digest"] == digest


def test_a_stray_safetensors_file_does_not_hide_pickled_weights(hub_cache):
    needed = hub_cache(["config.json", "pytorch_model.bin"])
    hub_cache(["consolidated.safetensors"])
    assert fetched()["digest"] == digest_files(needed)
