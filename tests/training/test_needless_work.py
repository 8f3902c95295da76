"""Work that would change no result, and only take a GPU's time."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from snaketune.training.batching import Batcher
from tests.chat import build_checkpoint, chat_experiment
from tests.stand_in_gpu import StandInGpu
from tests.tiny import experiment


@pytest.fixture
def with_adapters(project):
    sections = {"train": {"lora": {"rank": 2}, "precision": "bf16"}, "evaluate": {"prompts": ["7 coal"]}}
    return project.prepare(chat_experiment(build_checkpoint("llama", dtype=torch.bfloat16), **sections))


def test_on_a_gpu_a_step_of_unequal_lengths_is_split_for_a_large_model_and_not_for_a_small_one(project):
    with StandInGpu():
        trainer = project.prepare(experiment("causal_lm")).on("cuda").training()
        step = replace(trainer.examples.batch(np.arange(16)), length=np.arange(100, 420, 20))

        def passes(width):
            trainer.task.blocks = lambda: [torch.nn.Linear(width, 12 * width, device="meta")]
            return len(Batcher(trainer.strategy, None, 3).micro_batches(step, training=True))

        whisper_tiny, llama_8b = passes(384), passes(4096)
    assert whisper_tiny == 1 < llama_8b


def test_prompts_at_validation_copy_no_frozen_matrix(with_adapters):
    with StandInGpu() as gpu:
        trainer = with_adapters.on("cuda").training()
        frozen = {tuple(each.shape) for each in trainer.task.parameters() if each.dtype == torch.bfloat16}
        gpu.casts.clear()
        [answer] = trainer._try_prompts()
    assert frozen and answer["outputs"]
    assert not frozen & set(gpu.casts)


def test_an_adapter_gets_a_16_bit_input_as_it_is(with_adapters):
    trainer, types = with_adapters.training(), []
    layer = trainer.task.model.model.layers[0].mlp.down_proj
    for module in (layer, layer.lora_A["default"]):
        module.register_forward_pre_hook(lambda _, inputs: types.append(inputs[0].dtype))
    trainer.train_step()
    assert types[:2] == [torch.bfloat16, torch.bfloat16]
