"""What a training asks of Slurm beyond its GPUs, memory and time."""

from snaketune.training.requests import SECONDS_TO_SAVE


def early_signal(minutes: int) -> str:
    """The sbatch option that stops a training in time to save. At the limit itself, Slurm allows only 30 s."""
    # Without `B:` it goes to the job's step, where the training runs, and not to the batch shell.
    return f"--signal=TERM@{min(SECONDS_TO_SAVE, 60 * minutes // 4)}"
