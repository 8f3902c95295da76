import os

import pytest

from snaketune.utils.files import atomically


@pytest.mark.parametrize("names", [[""], ["a.json", "model/b.json"]])
def test_the_bytes_reach_the_disk_before_the_name_does(tmp_path, monkeypatch, names):
    target, synced = tmp_path / "entry", {}
    monkeypatch.setattr(os, "fsync", lambda file: synced.update({os.fstat(file).st_ino: target.exists()}))
    with atomically(target) as draft:
        for name in names:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text("{}")
    assert synced == {(target / name).stat().st_ino: False for name in names}
