"""Run under torchrun: carries out several requests for the price of one start, and counts gradient exchanges."""

import sys
from pathlib import Path

import torch.distributed as dist

from snaketune.training.requests import Request
from snaketune.training.worker import work

all_reduce = dist.all_reduce
exchanges = []


def counted(tensor, *arguments, **options):
    exchanges.extend([tensor.numel()] if tensor.is_floating_point() else [])
    return all_reduce(tensor, *arguments, **options)


dist.all_reduce = counted
for file in sys.argv[1:]:
    request = Request.model_validate_json(Path(file).read_bytes())
    exchanges.clear()
    work(request)
    if dist.get_rank() == 0:
        (request.folder / "exchanges").write_text(str(len(exchanges)))
dist.destroy_process_group()
