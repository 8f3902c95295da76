"""The `snaketune` command: what is needed before and after a run of Snakemake."""

import argparse
import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from snaketune import __version__
from snaketune.cli.init import create_project, recipe_names
from snaketune.config.experiment import Experiment
from snaketune.config.load import load_study
from snaketune.config.schema import config_schema
from snaketune.planning.study import checked_study
from snaketune.serving.formats import SUFFIXES
from snaketune.utils.errors import UserError
from snaketune.utils.weight_files import require_whole_weights
from snaketune.workflow.graph import Graph
from snaketune.workflow.paths import ScoredPaths
from snaketune.workflow.scored_model import as_scored


def init(arguments: argparse.Namespace) -> None:
    create_project(arguments.folder, arguments.recipe)
    config = arguments.folder / "config.yaml"
    gpus = max(experiment.gpus or 2 for experiment in load_study([config], {}).experiments.values())
    print(f"Edit {config}, then run in that folder: snakemake --cores 16 --resources gpu={max(gpus, 2)}")


def check(arguments: argparse.Namespace) -> None:
    from snaketune.cli.check.run import run_check

    if any(count is not None and count < 1 for count in (arguments.gpus, arguments.cores)):
        raise UserError("--gpus and --cores take a number from 1 up.")
    run_check(_config_files(arguments), arguments.estimate, arguments.gpus, arguments.cores)


def report(arguments: argparse.Namespace) -> None:
    from snaketune.cli.status import running_plan
    from snaketune.planning.overview import write_overview
    from snaketune.report.render.audio import write_copy_with_audio
    from snaketune.report.render.terminal import places, print_verdicts, print_warnings, summary_table

    if (copy := arguments.with_audio and arguments.with_audio.absolute()) and copy.exists():
        raise UserError(f"--with-audio: {arguments.with_audio} exists. Give a new name.")
    files, running = _config_files(arguments), running_plan()
    experiments = running.experiments if running else _experiments(files)
    graph = Graph(experiments, running.selected if running else None)
    # Once all is scored, the run writes these itself, and its last jobs read them.
    if running and not any(
        graph.why_left_out(each) for name in graph.selected for each in graph.at_points("evaluate", name)
    ):
        raise UserError("The run has scored its last point, and is about to write the report itself.")
    write_overview(experiments)
    if copy:
        write_copy_with_audio(copy)
    print_verdicts(experiments)
    print(f"\n{summary_table()}\n\n{places(experiments)}")
    print_warnings(experiments)


def forecast(arguments: argparse.Namespace) -> None:
    from snaketune.evaluation.forecast.curve_file import predictions, read_curves
    from snaketune.report.render.predictions import write_csv, write_sentences

    if not all(0 < size < math.inf for size in arguments.at):
        raise UserError("--at takes sizes above zero.")
    curves = read_curves(arguments.file)
    found = (each for name, rows in curves.items() for each in predictions(name, rows, arguments.at))
    (write_csv if arguments.csv else write_sentences)(found, sys.stdout)


def status(arguments: argparse.Namespace) -> None:
    from snaketune.cli.status import running_plan, status_table, statuses

    files = _config_files(arguments)
    running = running_plan()
    experiments = running.experiments if running else _experiments(files)
    print(status_table(statuses(Graph(experiments), is_running=running is not None)))


def clean(arguments: argparse.Namespace) -> None:
    from snaketune.cli.clean import plan_cleaning, space_table
    from snaketune.planning.recovery import secure_trainings, sole_use_of_results

    graph = Graph(_experiments(_config_files(arguments)))
    with sole_use_of_results():
        secure_trainings()
        cleaning = plan_cleaning(graph, arguments.removed_experiments, arguments.champions_only)
        print(space_table(cleaning))
        if not any(cleaning.removals.values()):
            print("Nothing.")
        elif arguments.yes or (sys.stdin.isatty() and input("Remove it? [y/N] ").lower() in ("y", "yes")):
            cleaning.carry_out()
            secure_trainings()  # Points without weights now keep their scorings.
            print("Removed.")
        else:
            print("Nothing was removed. To remove it, add --yes.")


def predict(arguments: argparse.Namespace) -> None:
    from snaketune.serving.predict import predictions

    with _model_folder(arguments) as model:
        require_whole_weights(model)
        output = arguments.format, arguments.output, arguments.overwrite
        is_from_hub = _is_hub_name(arguments.model)
        for line in predictions(model, arguments.inputs, arguments.trust_remote_code, *output, is_from_hub):
            print(line, flush=True)


def export(arguments: argparse.Namespace) -> None:
    from snaketune.serving.champion import find_champion

    target = arguments.folder.resolve()
    results, champion = find_champion(arguments.experiment, _experiments(_config_files(arguments)))
    from snaketune.serving.hand_over import hand_over  # It imports torch, for which a typo need not wait.

    print(f"{hand_over(results, champion, target)} Wrote {arguments.folder}")


def ui(arguments: argparse.Namespace) -> None:
    from snaketune.tracking.ui import serve

    os.chdir(arguments.directory)
    serve(arguments.port)


def selftest(arguments: argparse.Namespace) -> None:
    from snaketune.cli.selftest.run import run_selftest

    if not run_selftest(with_compile=not arguments.no_compile):
        sys.exit(1)


def schema(arguments: argparse.Namespace) -> None:
    print(json.dumps(config_schema(), indent=2))


def _experiments(files: list[Path]) -> dict[str, Experiment]:
    return checked_study(files, {}, check_files=False).widened()


def _is_hub_name(model: Path) -> bool:
    """A mistyped folder, such as `results/mine`, is not asked of the Hub."""
    return len(model.parts) == 2 and not Path(model.parts[0]).exists()


@contextmanager
def _model_folder(arguments: argparse.Namespace) -> Iterator[Path]:
    """MODEL itself, its copy from the Hub, or the champion of the experiment that has this name."""
    from snaketune.data.download.pretrained import hub_snapshot
    from snaketune.serving.champion import find_champion

    given: Path = arguments.model
    has_config = arguments.configfile or (arguments.directory / "config.yaml").exists()
    if len(given.parts) != 1 or any(given.glob("*config.json")) or not has_config:
        yield (
            hub_snapshot(given.as_posix(), None, arguments.trust_remote_code, "MODEL") if _is_hub_name(given) else given
        )
        return
    with chdir(Path.cwd()):  # The inputs are named from here.
        champion = find_champion(given.name, _experiments(_config_files(arguments)))[1].model.absolute()
    with as_scored(ScoredPaths(champion.parent)) as model:
        yield model


def _config_files(arguments: argparse.Namespace) -> list[Path]:
    """As in Snakemake, the files are found from here, and the paths in them from `--directory`."""
    files = [path.absolute() for path in arguments.configfile]
    if not arguments.directory.is_dir():
        raise UserError(f"--directory: {arguments.directory} is no folder.")
    os.chdir(arguments.directory)
    return files or [Path("config.yaml")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="snaketune", description="The workflow itself is run by `snakemake`.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    helps = {
        init: "start a project in a folder",
        check: "validate a config and its models, and say what a run would do",
        report: "write the summary and the report of the points that are finished",
        forecast: "forecast a learning curve that was measured elsewhere",
        status: "list each point as done, running, interrupted, failed, stale or waiting",
        clean: "show what takes space, and remove what no current result needs",
        predict: "transcribe audio files, or classify, fill, continue or answer texts",
        export: "write an experiment's best model as one folder for plain transformers",
        ui: "browse the runs in MLflow, on this machine alone and without telemetry",
        selftest: "check on tiny models that this machine trains and scores correctly",
        schema: "print the config's JSON Schema",
    }
    parsers = {command: commands.add_parser(command.__name__, help=text) for command, text in helps.items()}
    for command, subparser in parsers.items():
        subparser.set_defaults(command=command)
    parsers[init].add_argument("folder", type=Path, metavar="DIR")
    parsers[init].add_argument("--recipe", metavar="NAME", help=f"one of {', '.join(recipe_names())}")
    for command in (check, report, status, clean, predict, export):
        parsers[command].add_argument("--configfile", type=Path, nargs="+", default=[], metavar="FILE")
        parsers[command].add_argument("--directory", type=Path, default=Path(), metavar="DIR")
    parsers[check].add_argument("configfile", type=Path, nargs="*", action="extend", metavar="FILE")
    parsers[check].add_argument(
        "--estimate", action="store_true", help="prepare the data, time a few steps, and say what each point will cost"
    )
    parsers[check].add_argument("--gpus", type=int, metavar="N", help="as in the run's --resources gpu=N")
    parsers[check].add_argument("--cores", type=int, metavar="N", help="as in the run's --cores")
    parsers[forecast].add_argument("file", type=Path, metavar="FILE", help="CSV: size,value; also curve,low,high")
    parsers[forecast].add_argument(
        "--at",
        type=float,
        nargs="+",
        action="extend",
        default=[],
        metavar="SIZE",
        help="default: 2 and 4 times the largest",
    )
    parsers[forecast].add_argument("--csv", action="store_true", help="print curve,size,value,low,high,reason")
    for flag, text in {
        "--yes": "remove without asking",
        "--removed-experiments": "also the folders of experiments that are not in the config",
        "--champions-only": "also the weights of all points but each experiment's best",
    }.items():
        parsers[clean].add_argument(flag, action="store_true", help=text)
    parsers[predict].add_argument("model", type=Path, metavar="MODEL", help="an experiment, a folder or a Hub name")
    parsers[predict].add_argument("inputs", nargs="+", metavar="INPUT", help="audio files, folders of them, or texts")
    parsers[predict].add_argument("--format", choices=SUFFIXES, default="text", help="of a transcript")
    parsers[predict].add_argument("--output", type=Path, metavar="DIR", help="write a file for each recording")
    parsers[predict].add_argument("--overwrite", action="store_true", help="replace files that --output finds there")
    parsers[export].add_argument("experiment", metavar="EXPERIMENT")
    parsers[export].add_argument("folder", type=Path, metavar="DIR", help="a new or an empty one")
    parsers[report].add_argument(
        "--with-audio", type=Path, metavar="FILE", help="also write a page that holds its clips"
    )
    parsers[ui].add_argument("--directory", type=Path, default=Path(), metavar="DIR")
    parsers[ui].add_argument("--port", type=int, default=5000)
    parsers[predict].add_argument("--trust-remote-code", action="store_true", help="run the model's own code")
    parsers[selftest].add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, the slowest part"
    )
    return parser


def main() -> None:
    arguments = _parser().parse_args()
    try:
        arguments.command(arguments)
    except (UserError, OSError) as error:
        sys.exit(f"snaketune: {error}")
