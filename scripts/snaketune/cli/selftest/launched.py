"""Training as a run does: through its launcher, one trial after another, and on one rank in a share of a card."""

from collections.abc import Iterator

from snaketune.cli.selftest.cases import cases
from snaketune.cli.selftest.reference import Reference, losses_in
from snaketune.cli.selftest.table import Row
from snaketune.launch.ranks import keeping_ranks, launch
from snaketune.utils.errors import describe
from snaketune.workflow.paths import TrainingPaths
from snaketune.workflow.runtime import CardBudget, Runtime


def check_launched(runtime: Runtime) -> Iterator[Row]:
    if runtime.device == "cuda":
        runtime = runtime.model_copy(update={"budget": CardBudget(cards=runtime.ranks, jobs_per_card=8)})
    with keeping_ranks():
        for case in cases():
            row = Row(model=case.name, ranks=runtime.ranks, precision="fp32", mode="launched")
            try:
                launch(request := case.training(runtime, row.folder))
            except Exception as error:
                yield row.failed(describe(error))
            else:
                losses = losses_in(TrainingPaths(request.folder))
                yield row.model_copy(update={"errors": {"losses": Reference.read(case).distance(losses)}})
