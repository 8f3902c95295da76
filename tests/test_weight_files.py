import os
import shutil

import pytest
import torch
from safetensors.torch import load_file

from snaketune.utils.errors import UserError
from snaketune.utils.weight_files import require_whole_weights
from tests.tiny import experiment


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda whole: whole[:-100], "is damaged, or was cut short. Copy or download"),
        (lambda whole: b"", "is damaged"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_damaged_weights_are_named_with_a_remedy(project, name, spoil, message):
    settings = experiment("speech_ctc")
    folder = shutil.copytree(settings["model"]["pretrained"], project.root / "checkpoint")
    if name.endswith(".bin"):
        torch.save(load_file(folder / "model.safetensors"), folder / name)
        (folder / "model.safetensors").unlink()
    else:
        (folder / "pytorch_model.bin").write_bytes(spoil(b"PK" * 100))  # never loaded
    require_whole_weights(folder)

    (folder / name).write_bytes(spoil((folder / name).read_bytes()))

    with pytest.raises(UserError, match=f"checkpoint/{name}.*{message}"):
        project.prepare(settings | {"model": {"pretrained": "./checkpoint"}})


@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o027, 0o640)])
def test_trained_weights_follow_the_umask(project, umask, mode):
    before = os.umask(umask)
    try:
        model = project.prepare(experiment("causal_lm")).train().paths.model
    finally:
        os.umask(before)
    assert {file.stat().st_mode & 0o777 for file in model.iterdir()} == {mode}
