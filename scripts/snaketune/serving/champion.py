"""Finding an experiment's best model by its name."""

import sys
from collections.abc import Mapping

from snaketune.config.experiment import Experiment
from snaketune.config.messages import did_you_mean
from snaketune.evaluation.champion import choose_champion
from snaketune.utils.errors import UserError
from snaketune.workflow.graph import Graph
from snaketune.workflow.model_cache import has_dropped_weights
from snaketune.workflow.results import ExperimentResults, Result, read_experiment


def find_champion(name: str, experiments: Mapping[str, Experiment]) -> tuple[ExperimentResults, Result]:
    if name not in experiments:
        raise UserError(f"{name} holds no model, and is no experiment of the config.{did_you_mean(name, experiments)}")
    results = read_experiment(name, experiments[name], Graph(experiments))
    if not (champion := choose_champion(results)):
        raise UserError(
            f"{name} has no finished point with today's settings: see `snaketune status`. "
            "To use an outdated one, give its model/ folder."
        )
    folder = champion.model
    if has_dropped_weights(folder):
        raise UserError(f"`snaketune clean` dropped the best weights. Give Snakemake the target {folder}")
    print(f"Using {folder}" + ("" if champion.point else ": no tuned model beats it on validation"), file=sys.stderr)
    return results, champion
