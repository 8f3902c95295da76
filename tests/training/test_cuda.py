"""These need a GPU, which CI does not have."""

from pathlib import Path

import pytest
import torch

from snaketune.launch.ranks import launch
from snaketune.pipeline.paths import TrainingPaths
from tests.project import Trained, read_records
from tests.tiny import TASKS, experiment

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def on_cuda(request):
    launch(request.model_copy(update={"runtime": request.runtime.model_copy(update={"device": "cuda"})}))
    return request


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("auto", 0.1), ("fp16", 0.1)])
def test_all_gpus_together_follow_the_cpu(project, task, precision, tolerance):
    prepared = project.prepare(experiment(task, train={"dropout": 0, "steps": 8}))
    expected = prepared.train("cpu")
    ranks = torch.cuda.device_count()
    on_cuda(prepared.but(precision=precision).training_request("cuda", ranks))
    assert Trained(TrainingPaths(Path("cuda"))).losses == pytest.approx(expected.losses, rel=tolerance)
    records = read_records(on_cuda(prepared.scoring_request("scored", expected.paths.model, ranks)))
    assert [row["loss"] for row in records] == pytest.approx(
        [row["loss"] for row in prepared.score(expected.paths.model)], rel=1e-3
    )
