import pytest
import torch
from torch.nn.functional import dropout, scaled_dot_product_attention

from snaketune.training import cpu_kernels
from tests.tiny import experiment


@pytest.fixture(autouse=True)
def _kernel():
    cpu_kernels.speed_up_dropout()
    torch.manual_seed(0)


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5])
def test_values_are_dropped_at_the_rate_and_independently(rate):
    ones = torch.ones(999, 1001).T
    first, second = dropout(ones, rate), dropout(ones, rate)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    gone = first == 0
    for events, chance in [(gone, rate), (gone & (second == 0), rate**2), (gone[:, 1:] & gone[:, :-1], rate**2)]:
        assert events.float().mean().item() == pytest.approx(chance, abs=4 * (chance / events.numel()) ** 0.5)


def test_attention_uses_it_and_torchs_seed_decides(monkeypatch):
    seeds, generator = [], cpu_kernels.np.random.SFC64
    monkeypatch.setattr(cpu_kernels.np.random, "SFC64", lambda seed: seeds.append(seed) or generator(seed))
    values, outputs = torch.randn(2, 2, 9, 4), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        outputs.append(scaled_dot_product_attention(values, values, values, dropout_p=0.5).tolist())
    assert outputs[0] == outputs[2] != outputs[1]
    assert len(seeds) == 3


@pytest.mark.parametrize("task", ["masked_lm", "causal_lm"])
def test_recomputed_activations_get_the_same_masks(project, task):
    prepared = project.prepare(experiment(task, train={"dropout": 0.3}))
    assert prepared.but(activation_checkpointing=True).train().losses == pytest.approx(prepared.train("kept").losses)
