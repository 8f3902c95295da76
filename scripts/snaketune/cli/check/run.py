"""The output of `snaketune check`."""

import shutil
from pathlib import Path

from snaketune.cli.check.design import Amounts, refuse_absurd_rates, weaknesses
from snaketune.cli.check.estimate import Cost, Estimate, costs, study_seconds
from snaketune.cli.check.models import check_model
from snaketune.cli.check.timing import prepare_data, time_experiment
from snaketune.config.experiment import Experiment
from snaketune.config.tasks import modality
from snaketune.hardware.gpus import visible_gpus
from snaketune.launch.budget import Budget, real_cores, settle_budget
from snaketune.planning.study import checked_study
from snaketune.store.rows import SAMPLE_RATE, Rows
from snaketune.training.schedule import epochs_to_level_off
from snaketune.utils import wording
from snaketune.utils.errors import UserError
from snaketune.workflow.graph import Graph
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import ExperimentPaths

_POINTS_SHOWN = 20


def run_check(files: list[Path], with_estimate: bool, gpus: int | None, cores: int | None) -> None:
    study, visible = checked_study(files, {}), visible_gpus()
    graph = Graph(study.widened(), study.selected)
    unchecked = _check_experiments(graph)
    print(f"Devices: {', '.join(gpu.uuid for gpu in visible) or 'no CUDA device'}; {real_cores()} CPU cores")
    if with_estimate:
        _print_estimates(files, graph, settle_budget(dict(graph.selected), gpus, cores, len(visible), is_local=True))
        return
    for name, experiment in graph.selected.items():
        amounts = Amounts.of_config(experiment)
        print(f"\n{_title(name, experiment)}")
        for point in experiment.points[:_POINTS_SHOWN]:
            print(f"  {point}" + (f": {amounts.examples[point]:,} rows" if point in amounts.examples else ""))
        if len(experiment.points) > _POINTS_SHOWN:
            print(f"  and {len(experiment.points) - _POINTS_SHOWN} more")
        _print_weaknesses(experiment, amounts)
        if name in unchecked:
            print(f"  Not checked: {unchecked[name]}.")
    print("\nThe config is valid. The data has not been read: --estimate does, and says what the run will cost.")
    try:
        settle_budget(dict(graph.selected), gpus, cores, len(visible), is_local=True)
    except UserError as error:
        print(f"It needs a cluster or another machine: {error}")


def _check_experiments(graph: Graph) -> dict[str, str]:
    """Returns what could not be checked of each."""
    problems, unchecked = [], {}
    for name, experiment in graph.selected.items():
        try:
            refuse_absurd_rates(experiment)
            if gap := check_model(name, experiment, graph.parent(name) is not None):
                unchecked[name] = gap
        except UserError as error:
            problems.append(f"experiments.{name}: {error}")
    if problems:
        raise UserError("\n".join(problems))
    return unchecked


def _title(name: str, experiment: Experiment) -> str:
    origin = experiment.model.pretrained or f"a new {experiment.model.architecture}"
    return f"{name}: {experiment.task} from {origin}; points: {len(experiment.points)}"


def _print_weaknesses(experiment: Experiment, amounts: Amounts) -> None:
    for weakness in weaknesses(experiment, amounts):
        print(f"  Warning: {weakness}")


def _print_estimates(files: list[Path], graph: Graph, budget: Budget) -> None:
    # Preparing for these would train the model that they start from.
    waiting = {
        name: parent.name for name in graph.selected if (parent := graph.parent(name)) and not graph.is_current(parent)
    }
    ready = {name: experiment for name, experiment in graph.selected.items() if name not in waiting}
    print("Preparing the data, and timing a few steps of each experiment.", flush=True)
    prepare_data(files, ready, budget)
    graph, estimates = Graph(graph.experiments, graph.selected), []
    for name, experiment in ready.items():
        timing = time_experiment(name, experiment, budget)
        ranks = timing.training.ranks if timing.training else 1
        estimates.append(Estimate(experiment, timing, list(costs(graph, name, timing)), ranks))
        _print_estimate(name, estimates[-1])
    for name, parent_name in waiting.items():
        print(f"\n{name} is left out: it starts from a model of {parent_name} that is not trained yet.")
    seconds, kept = study_seconds(estimates, budget.gpus), sum(each.disk_bytes for each in estimates)
    passing = max((each.passing_bytes(budget.gpus) for each in estimates), default=0)
    free = shutil.disk_usage(".").free
    devices = wording.counted(budget.gpus, "GPU" if budget.has_cuda else "CPU rank")
    duration = f"{seconds / 60:.1f} min" if seconds < 600 else wording.duration(seconds)
    print(f"\nIn all: {duration} on {devices}, and {wording.file_size(kept)} of disk for results.")
    if budget.has_cuda:
        print("That is for one job on a card at a time. Small jobs share cards, and so end sooner.")
    print(f"Checkpoints take up to {wording.file_size(passing)} more meanwhile, and {wording.file_size(free)} is free.")
    if kept + passing > free:
        print("Warning: the disk will fill up. `snaketune clean` shows what takes space.")


def _print_estimate(name: str, estimate: Estimate) -> None:
    experiment, times = estimate.experiment, estimate.timing.training
    is_speech = modality(experiment.task) == "speech"
    table = [["point", "rows", "hours" if is_speech else "tokens", "steps", "minutes", "memory", "disk"]]
    memory = wording.file_size(times.peak_memory_bytes) if times else ""
    table += [_cells(cost, is_speech, memory) for cost in estimate.costs]
    if len(table) > _POINTS_SHOWN + 2:
        table[_POINTS_SHOWN // 2 : -_POINTS_SHOWN // 2] = [["...", *[""] * 6]]
    to_do = estimate.to_do
    totals = [f"{sum(cost.steps for cost in to_do):,}", f"{sum(cost.seconds for cost in to_do) / 60:,.1f}"]
    table.append(["to do", "", "", *totals, "", wording.file_size(estimate.disk_bytes)])
    print(f"\n{_title(name, experiment)}", *(f"  {line}" for line in wording.aligned(table)), sep="\n")
    if experiment.points and experiment.train.epochs == "auto":
        usual = epochs_to_level_off(TrainParams.of(name, experiment, experiment.points[0]))
        print(
            f"  Only training finds its length. These figures are for a model that improves for {usual} epochs, "
            f"and train.max_epochs allows {experiment.train.max_epochs:g}."
        )
    if experiment.points and experiment.train.learning_rate == "auto":
        print("  They include the pilots that find the learning rate.")
    if experiment.evaluate.language_model:
        print("  Building the language model and searching with it come on top, on the CPU.")
    if experiment.launcher == "ray":
        print("  It was timed on this machine, without Ray.")
    examples = {cost.point: cost.examples for cost in estimate.costs if cost.point}
    _print_weaknesses(experiment, Amounts(examples, len(Rows(ExperimentPaths(name).rows("test")))))


def _cells(cost: Cost, is_speech: bool, memory: str) -> list[str]:
    minutes = "done" if cost.is_done else f"{cost.seconds / 60:,.1f}"
    if not cost.point:
        return [cost.name, "", "", "", minutes, "", ""]
    length = f"{cost.length / SAMPLE_RATE / 3600:,.2f}" if is_speech else f"{cost.length:,}"
    disk = wording.file_size(cost.disk_bytes) if cost.disk_bytes else ""
    return [str(cost.point), f"{cost.rows:,}", length, f"{cost.steps:,}", minutes, memory, disk]
