"""What a run would have left for a step or a reader: receipts of made-up results, and its plan."""

import json
from pathlib import Path

from snaketune.data.source_state import Watched
from snaketune.digests import digest_json
from snaketune.pipeline.graph import Graph, digest_if_there
from snaketune.pipeline.paths import place_of
from snaketune.pipeline.records import Receipt, RunPlan
from snaketune.pipeline.stages import job_of


def vouch_for(name, settings, point):
    graph = Graph({name: settings})
    Watched(settings.data).save(graph.action("preprocess", name).sources)
    for action in graph.upstream(graph.action("evaluate", name, place_of(point) if point else "baseline")):
        made_from = {"settings": job_of(action).settings(), "inputs": graph.input_digests(action)}
        sources = digest_if_there(action.sources)
        Receipt(experiment=name, sources=sources, files={}, digest=digest_json(made_from), **made_from).write(
            action.receipt
        )
        graph.forget()


def step_arguments(stage, name, settings, point=None):
    """For `python -m snaketune.steps.<stage>`."""
    plan = RunPlan(experiments={name: settings}, selected={name: settings})
    plan.write(Path("plan.json"))
    return ["plan.json", json.dumps({"stage": stage, "name": name, "place": place_of(point) if point else ""})]
