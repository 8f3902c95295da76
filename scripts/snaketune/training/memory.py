"""What a device can hold: first the model and its training state, then activations in what is left."""

import resource
import sys

import torch

from snaketune.errors import UserError
from snaketune.tasks.base import Task
from snaketune.training.optimizers import state_bytes

_CPU_BUDGET_BYTES = 1 << 30  # A CPU gains nothing from more.
_USABLE_GPU_SHARE = 0.8


def require_room(task: Task, device: torch.device) -> None:
    """Before the model moves to the device."""
    if device.type != "cuda":
        return
    train, parameters = task.spec.train, list(task.model.parameters())
    needed = sum(parameter.nbytes for parameter in parameters)
    if train:
        needed += sum(parameter.nbytes for parameter in parameters if parameter.requires_grad)
        needed += state_bytes(task.model, train)
    if needed > (free := _free_bytes(device)):
        what = "its weights, gradients and optimizer state" if train else "its weights"
        raise UserError(
            f"The model does not fit into the {torch.cuda.get_device_name(device)}: {what} take {needed / 1e9:.3g} GB, "
            f"and {free / 1e9:.3g} GB are free. {_remedy(task)} More GPUs do not help, since each holds all of it."
        )


def activation_budget_bytes(task: Task, device: torch.device) -> float:
    """Once the weights and gradients are on the device. The optimizer's state comes with the first step."""
    if device.type != "cuda":
        return _CPU_BUDGET_BYTES
    to_come = state_bytes(task.model, task.spec.train) if task.spec.train else 0
    return max(0, _free_bytes(device) - to_come) * _USABLE_GPU_SHARE


def peak_memory_bytes(device: torch.device) -> int:
    """The most that this process has held so far."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def _remedy(task: Task) -> str:
    train = task.spec.train
    if train and task.spec.settings.pretrained and not train.lora:
        return "Set train.lora: {}, which needs little more than the weights, or take a smaller model."
    return "Take a smaller model or a larger GPU."
