"""Starting CUDA and NCCL, and saying what to do where they will not start."""

import os
import re
import threading
from typing import Any

import torch
import torch.distributed as dist

from snaketune.hardware.gpus import listed_gpus
from snaketune.hardware.torch_builds import mismatch
from snaketune.utils.errors import UserError

NCCL_START_SECONDS = float(os.environ.get("SNAKETUNE_NCCL_START_SECONDS", 60))


def start_device() -> torch.device:
    if not torch.cuda.is_available():
        # Planning has looked already, but not on a cluster's nodes or into a conda environment.
        cause = mismatch(listed_gpus()) or f"torch {torch.__version__} cannot use it. See nvidia-smi."
        raise UserError(f"This job was given a GPU, but {cause}")
    if not dist.is_initialized():  # Ray has chosen its worker's device.
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    device = torch.device("cuda", torch.cuda.current_device())
    _require_kernels(device)
    # cuDNN's attention builds a plan for each new shape, and decoding meets one at every token.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return device


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def start_nccl(group: Any, device: torch.device) -> None:
    """NCCL takes its memory at the first exchange, which is also where bad links between GPUs hang or garble."""
    ones, outcome = torch.ones(1 << 20, device=device), []

    def exchange() -> None:
        try:
            torch.cuda.set_device(device)
            dist.all_reduce(ones, group=group)
            outcome.append("" if (ones == dist.get_world_size()).all() else "gave a wrong sum")
        except RuntimeError as error:
            outcome.append(f"failed ({str(error).splitlines()[0]})")

    # NCCL's own limit has to outlast a compilation, and does not cover all of its start.
    thread = threading.Thread(target=exchange, daemon=True)
    thread.start()
    thread.join(NCCL_START_SECONDS)
    fault = outcome[0] if outcome else f"did not end within {NCCL_START_SECONDS:g} s (SNAKETUNE_NCCL_START_SECONDS)"
    if fault:
        raise UserError(
            f"The first exchange between the GPUs {fault}. Run again with NCCL_P2P_DISABLE=1, which avoids direct "
            "links between them; in Docker, also with --shm-size=1g. NCCL_DEBUG=INFO logs more."
        )


def _require_kernels(device: torch.device) -> None:
    """Machine code (sm) runs on later cards of its generation, and PTX (compute) on all later ones."""
    major, minor = torch.cuda.get_device_capability(device)
    card = 10 * major + minor
    builds = [
        (kind, int(number)) for kind, number in re.findall(r"(sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))
    ]
    if not builds or any(number <= card and (kind == "compute" or number // 10 == major) for kind, number in builds):
        return
    remedy = "CUDA 12.6 (cu126)" if card < min(number for _, number in builds) else "the newest CUDA"
    raise UserError(
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)} (compute capability "
        f"{major}.{minor}). Install its build for {remedy}: pytorch.org/get-started gives the command. "
        "To train without the GPU, set device: cpu."
    )
