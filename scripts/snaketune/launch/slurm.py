"""What a job asks of Slurm beyond its GPUs, memory and time."""

import os
import sys

from snaketune.training.requests import SECONDS_TO_SAVE, Request
from snaketune.utils.errors import UserError


def early_signal(minutes: int) -> str:
    """Gives the sbatch option that stops a training in time to save. At the limit itself, Slurm allows only 30 s."""
    # Without `B:` it goes to the job's step, where the training runs, and not to the batch shell.
    return f"--signal=TERM@{min(SECONDS_TO_SAVE, 60 * minutes // 4)}"


def even_spread(gpus_per_node: int, gpu_model: str | None) -> str:
    """Gives the sbatch options for several nodes. Snakemake's executor asks only for the totals."""
    kind = f"{gpu_model}:" if gpu_model else ""  # Slurm refuses a request that names it only for the total.
    return "--ntasks-per-node=1" + f" --gpus-per-node={kind}{gpus_per_node}" * bool(gpus_per_node)


def srun_command(request: Request) -> list[str]:
    """It repeats the job's shape, since Snakemake has removed the variables from which srun would take it."""
    runtime = request.runtime
    ranks = runtime.ranks // runtime.nodes
    if "SLURM_JOB_ID" not in os.environ:
        raise UserError(f"nodes is {runtime.nodes}, but this is no Slurm job. Use --profile profiles/slurm.")
    return [
        *("srun", f"--nodes={runtime.nodes}", f"--ntasks={runtime.nodes}", "--ntasks-per-node=1"),
        *([f"--gpus-per-node={ranks}"] if runtime.device == "cuda" else []),
        *(f"--cpus-per-task={runtime.threads * ranks}", "--kill-on-bad-exit=1", "--export=ALL"),
        *(sys.executable, "-m", "snaketune.launch.node", str(request.file)),
    ]
