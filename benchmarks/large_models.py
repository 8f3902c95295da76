"""On paper: the memory per GPU and the time in communication of Llama 3's three sizes.

python benchmarks/large_models.py [--tokens 16384] [--tflops 400] [--in-node 300] [--between-nodes 100]

The models are built without storage, and their memory is the estimate by which `train.shard: auto` decides.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from snaketune.config.model import ModelSettings
from snaketune.config.train import LoraSettings, TrainConfig
from snaketune.tasks.base import ModelSpec, Task
from snaketune.training import memory
from snaketune.training.distributed.shards import separable_blocks

GPU_BYTES, GPUS_PER_NODE = 80e9, 8
SHAPE = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "tie_word_embeddings")
MODELS = {"1B": (16, 2048, 8192, 32, True), "8B": (32, 4096, 14336, 32, False), "70B": (80, 8192, 28672, 64, False)}


class OnPaper(Task):
    def __init__(self, shape: tuple[int, ...], lora: LoraSettings | None) -> None:
        train = TrainConfig(steps=1, batch_size=1, learning_rate=1e-4, lora=lora, optimizer="adamw")
        super().__init__(ModelSpec(ModelSettings(pretrained="llama"), None, Path(), train, "bf16"))
        sizes = dict(zip(SHAPE, shape, strict=True))
        config = AutoConfig.for_model("llama", vocab_size=128_256, num_key_value_heads=8, **sizes)
        self.missing_weights = set()
        with torch.device("meta"):
            self.model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            self.note_narrowable()
            if lora:
                self.add_adapters(lora)


OnPaper.__abstractmethods__ = frozenset()  # It is only weighed, and never run.


def bytes_sent(task: Task, is_sharded: bool) -> int:
    """By a rank in a ring of very many, for a step of one micro-batch."""
    gradients = sum(4 * weight.numel() for weight in task.parameters() if weight.requires_grad)
    if not is_sharded:
        return 2 * gradients
    in_blocks = {weight for block in separable_blocks(task) for weight in block.parameters()}
    outside = sum(weight.numel() * task.type_of(weight).itemsize for weight in set(task.parameters()) - in_blocks)
    # A block is gathered in 16 bits, for the forward pass and again for the backward one.
    return 2 * sum(2 * weight.numel() for weight in in_blocks) + outside + gradients


def cell(task: Task, gpus: int, options: argparse.Namespace) -> str:
    need = memory.replicated(task, "bf16")
    if is_sharded := not need.leaves_room(int(GPU_BYTES)):
        need = memory.sharded(task, gpus)
    if not need.leaves_room(int(GPU_BYTES)):
        return f"{need.total / 1e9:.0f} GB: too much"
    bandwidth = 1e9 * (options.in_node if gpus <= GPUS_PER_NODE else options.between_nodes)
    seconds = (gpus - 1) / gpus * bytes_sent(task, is_sharded) / bandwidth
    return f"{need.total / 1e9:.0f} GB{' sharded' * is_sharded}, {seconds:.2g} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=16_384, help="per GPU and step")
    parser.add_argument("--tflops", type=float, default=400, help="what a GPU sustains")
    parser.add_argument("--in-node", type=float, default=300, help="GB/s around a ring within a node")
    parser.add_argument("--between-nodes", type=float, default=100, help="GB/s around a ring of several nodes")
    options = parser.parse_args()
    print("| Model | Computing | 2 GPUs | 8 GPUs | 64 GPUs |\n|---|---|---|---|---|")
    for name, shape in MODELS.items():
        for lora in (LoraSettings(rank=16), None):
            task = OnPaper(shape, lora)  # type: ignore[abstract]
            # Two operations per weight and token forward, two backward, and two more for a weight's own gradient.
            operations = sum((6 if weight.requires_grad else 4) * weight.numel() for weight in task.parameters())
            computing = f"{operations * options.tokens / (options.tflops * 1e12):.2g} s"
            cells = [cell(task, gpus, options) for gpus in (2, 8, 64)]
            print("|", " | ".join([f"{name}, {'LoRA' if lora else 'all weights'}", computing, *cells]), "|")


if __name__ == "__main__":
    main()
