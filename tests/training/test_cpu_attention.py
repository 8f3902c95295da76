import pytest
import torch

from snaketune.training.cpu_kernels import fastest_attention
from tests.project import loss_of
from tests.tiny import TASKS, experiment


@pytest.mark.parametrize("name", TASKS)
def test_plain_attention_in_bf16_gives_fp32s_gradient_without_the_fused_kernel(project, name):
    prepared = project.prepare(experiment(name, train={"dropout": 0}))
    task = prepared.task()
    batch = prepared.batch(task, count=4)

    def gradient(precision):
        task.zero_grad()
        with torch.profiler.profile() as profile, fastest_attention(task, batch, precision):
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
                loss, _ = loss_of(task, batch)
            loss.backward()
        is_fused = any("flash_attention" in event.name for event in profile.events())
        return torch.cat([each.grad.flatten() for each in task.parameters() if each.grad is not None]), is_fused

    (half, half_is_fused), (full, full_is_fused) = gradient("bf16"), gradient("fp32")
    assert (half_is_fused, full_is_fused) == (False, True)
    assert (half - full).norm() < 0.03 * full.norm()
