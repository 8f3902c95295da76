"""What a run would have left for a step or a reader: receipts of made-up results, and its plan."""

from pathlib import Path

from snaketune.data.source_state import SourceSnapshot
from snaketune.utils.digests import digest_json
from snaketune.workflow.graph import Graph, digest_if_there
from snaketune.workflow.paths import point_folder_of
from snaketune.workflow.records import Receipt, RunPlan


def vouch_for(name, settings, point):
    graph = Graph({name: settings})
    SourceSnapshot(settings.data).save(graph.job("preprocess", name).sources)
    for job in graph.upstream(graph.job("evaluate", name, point_folder_of(point) if point else "baseline")):
        made_from = {"settings": job.params.settings(), "inputs": graph.input_digests(job)}
        sources = digest_if_there(job.sources)
        Receipt(experiment=name, sources=sources, files={}, digest=digest_json(made_from), **made_from).write(
            job.receipt
        )
        graph.forget()


def step_arguments(stage, name, settings, point=None):
    """For `python -m snaketune.steps.main`."""
    plan = RunPlan(experiments={name: settings}, selected={name: settings})
    plan.write(Path("plan.json"))
    job = Graph(plan.experiments).job(stage, name, point_folder_of(point) if point else "")
    files = ["--input", *(each.receipt for each in job.inputs), "--output", *job.outputs, job.receipt]
    return [stage, "plan.json", *map(str, files)]
