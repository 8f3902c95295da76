"""A plain model of an adapter and its base: `python -m snaketune.serving.merge ADAPTER BASE TARGET TRUST`."""

import shutil
import sys
from pathlib import Path

import transformers

from snaketune.tasks.adapters import Adapter
from snaketune.utils.digests import files_in
from snaketune.workflow.paths import MODEL_CARD


def merge(adapter: Path, base: Path, target: Path, trust_remote_code: bool) -> None:
    """Merges in fp32, since 16 bits would round much of the update away."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        base, dtype="float32", trust_remote_code=trust_remote_code, use_kernels=False
    )
    Adapter.load(model, adapter).merged().save_pretrained(target)
    for file in files_in(adapter):
        if not file.name.startswith("adapter_") and file.name != MODEL_CARD:
            shutil.copyfile(file, target / file.name)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    merge(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4] == "True")
