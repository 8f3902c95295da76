"""The head runs on a few positions at a time, and loss and gradient are still the model's own."""

import pytest
import torch

from snaketune.tasks.text.causal_lm import model as causal_lm
from tests.chat import build_checkpoint, chat_experiment

POSITIONS = 5
# With weights this large, a missing cap or scale shows.
HEADS = {
    "llama": {"tie_word_embeddings": True},
    "gemma2": {"final_logit_softcapping": 2.0},
    "cohere": {"logit_scale": 0.25},
    "granite": {"logits_scaling": 4.0},
}


@pytest.mark.parametrize("source", [None, "materials/sentences.txt"], ids=["conversations", "text"])
@pytest.mark.parametrize("architecture", HEADS)
def test_loss_and_gradient_are_the_models_own_and_all_logits_are_never_held(project, monkeypatch, architecture, source):
    checkpoint = build_checkpoint("gemma", architecture, initializer_range=0.3, **HEADS[architecture])
    trainer = project.prepare(chat_experiment(checkpoint, source, train={"dropout": 0})).training()
    task, weights = trainer.task.train(), list(trainer.task.parameters())
    inputs = task.inputs(trainer.examples.batch(trainer.sampler.step(1)[0]), training=True)
    monkeypatch.setattr(causal_lm, "LOGITS_AT_ONCE", POSITIONS * task.vocabulary)

    made, kept = [], []

    def keep(tensor):
        if tensor.shape[-1:] == (task.vocabulary,) and tensor.shape[0] != task.model.config.hidden_size:
            kept.append(tensor.numel() // task.vocabulary)
        return tensor

    with task.model.lm_head.register_forward_hook(lambda _, states, __: made.append(states[0].shape[:-1].numel())):
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            loss, count = task(inputs)
        gradients = torch.autograd.grad(loss / count, weights)
    assert count > 3 * POSITIONS
    assert max(made) == POSITIONS
    assert sum(kept) <= 3 * POSITIONS + 1  # The last chunk's, at up to three stages.

    ids, targets = inputs["input_ids"], inputs["targets"]
    labels = torch.cat([torch.full_like(targets[:, :1], -100), targets], dim=1)
    expected = task.model(torch.cat([ids, ids[:, :1]], dim=1), labels=labels).loss
    torch.testing.assert_close(loss / count, expected)
    for gradient, own in zip(gradients, torch.autograd.grad(expected, weights), strict=True):
        torch.testing.assert_close(gradient.to_dense(), own.to_dense(), atol=1e-5, rtol=1e-4)
