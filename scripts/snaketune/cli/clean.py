"""`snaketune clean`: what takes space under `results/`, and which of it no current result needs."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, cast

from snaketune.config.value_lists import combinations
from snaketune.utils.files import read_json_if_whole, remove
from snaketune.workflow import cache
from snaketune.workflow.graph import Graph
from snaketune.workflow.integrity import summary_of
from snaketune.workflow.job import Job
from snaketune.workflow.migrations.results import entries_without_receipts
from snaketune.workflow.model_cache import (
    JUDGEMENTS,
    LABELS,
    SCORINGS,
    TRAININGS,
    current_training,
    has_dropped_weights,
    training_key,
)
from snaketune.workflow.ownership import discard, note_written
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import (
    CACHE,
    DECODED_AUDIO,
    DROPPED_WEIGHTS,
    PLANS,
    RESULTS,
    ExperimentPaths,
    PointPaths,
    TrainingPaths,
    experiments_on_disk,
)
from snaketune.workflow.records import Receipt
from snaketune.workflow.results import read_experiment

_DOWNLOADS = ("downloads", "hub", "demo", "archives", "models/*")
_PREPARED = ("preprocess", "train_tokenizer", "encode", "build_language_model", "sample_language_model")
_NOTE = "`snaketune clean` removed this model's weights. To train them again, give Snakemake this folder as a target.\n"
Inode = tuple[int, int]


@dataclass
class Cleaning:
    removals: dict[str, list[Path]] = field(default_factory=dict)
    """By what they are."""
    models: list[Path] = field(default_factory=list)
    """Folders that lose their weights."""

    def carry_out(self) -> None:
        entries = [model.parent for model in self.models if model.is_relative_to(CACHE)]
        for entry in entries:
            cache.mend(entry)
            cache.reopen(entry)
        for model in filter(Path.exists, self.models):
            (model / DROPPED_WEIGHTS).write_text(_NOTE, encoding="utf-8")
            if not model.is_relative_to(CACHE):
                note_written(model, {DROPPED_WEIGHTS: summary_of(model / DROPPED_WEIGHTS)})
        for path in chain.from_iterable(self.removals.values()):
            if not path.is_relative_to(CACHE):
                discard([path])
            elif path.is_dir():
                cache.discard(path)
            else:
                remove(path)
        for entry in filter(Path.exists, entries):
            cache.seal(entry)


def plan_cleaning(graph: Graph, removed_experiments: bool, champions_only: bool) -> Cleaning:
    removed = [paths for paths in experiments_on_disk() if paths.name not in graph.experiments]
    scorings = [
        scoring
        for name in graph.experiments
        for scoring in dict.fromkeys([*graph.at_points("evaluate", name), *graph.on_disk("evaluate", name)])
    ]
    exports = [scoring.here("export") for scoring in scorings if scoring.point or scoring.folder.export.exists()]
    suspects = [each for name in graph.experiments if graph.is_current(each := graph.job("find_suspects", name))]
    audits = [graph.job("audit", name) for name in graph.experiments]
    validations = [each for name in graph.experiments for each in graph.on_disk("validate", name)]
    jobs = graph.upstream(*scorings, *exports, *suspects, *audits, *filter(graph.receipt, validations))
    needed = _needed_entries(graph, jobs, scorings)
    for paths in [] if removed_experiments else removed:
        needed |= _last_used(paths)

    def unneeded(*kinds: str) -> list[Path]:
        entries = (entry for kind in kinds for entry in sorted(CACHE.glob(f"{kind}/*")) if entry.is_dir())
        return [entry for entry in entries if entry not in needed]

    cleaning = Cleaning()
    cleaning.removals = {
        "earlier trainings and scores": unneeded(TRAININGS, SCORINGS, JUDGEMENTS, LABELS, "export"),
        "earlier prepared data": [*unneeded(*_PREPARED, "read_unlabelled"), *_unused_parts(graph, jobs)],
        "unused downloads": unneeded(*_DOWNLOADS),
        "plans of earlier runs": sorted(PLANS.glob("*.json")),
    }
    if removed_experiments:
        cleaning.removals["removed experiments"] = [paths.root for paths in removed]
    cleaning.removals["earlier prepared data"] += _decoded_audio_of(cleaning)
    if champions_only:
        cleaning.models = _models_but_the_champions(graph)
        weights = [file for model in cleaning.models for file in _own_weights(model)]
        cleaning.removals["weights of all but the champions"] = weights
    return cleaning


def _own_weights(model: Path) -> list[Path]:
    """Those of its training, and not what the user has saved beside them."""
    training = (
        TrainingPaths(model.parent) if model.is_relative_to(CACHE) else current_training(PointPaths(model.parent))
    )
    assert training
    own = filter(cache.is_sealed_in(training.root), training.model.rglob("*.safetensors"))
    return [model / file.relative_to(training.model) for file in own]


def _needed_entries(graph: Graph, jobs: list[Job], scorings: list[Job]) -> set[Path]:
    """What the current results rest on, and what a result that is not current may yet be made from."""
    current = [graph.receipt(job) for job in jobs if not graph.staleness(job)]
    needed = {entry for receipt in current if receipt for entry in receipt.entries}
    if any(graph.staleness(job) for job in jobs if job.stage == "download"):
        needed |= {entry for kind in _DOWNLOADS for entry in CACHE.glob(f"{kind}/*")}
    if any(graph.staleness(job) for job in jobs if job.stage in ("pseudo_label", "self_label")):
        needed |= set(CACHE.glob(f"{LABELS}/*"))
    due = [scoring for scoring in scorings if graph.staleness(scoring)]
    asked = {scoring for name in graph.experiments for scoring in graph.at_points("evaluate", name)}
    # Which rows a training of theirs will get is not known yet, so the settings alone decide.
    trainings = {
        (each.name, each.point.seed): cast(TrainParams, each.here("train").params) for each in due if each.point
    }
    trials = [params.trial(values) for params in trainings.values() for values in combinations(params.listed)]
    for file in CACHE.glob(f"{TRAININGS}/*/run.json"):
        if not (run := read_json_if_whole(file)):
            needed.add(file.parent)  # It may have checkpoints, and a run will tell.
            continue
        keys = (training_key(_as_it_ran(params, run), run) for params in trials)
        if (trials and run.get("pilot")) or file.parent.name.partition("-")[0] in keys:
            needed.add(file.parent)
    if any(scoring in asked or scoring.folder.metrics.exists() for scoring in due):
        needed |= set(CACHE.glob(f"{SCORINGS}/*"))
    return needed


def _as_it_ran(params: TrainParams, run: dict[str, Any]) -> TrainParams:
    """Fills in, from a training's `run.json`, what only the data settles."""
    if params.train.learning_rate == "auto":
        params = params.trial({"learning_rate": run["settings"]["train"]["learning_rate"]})
    return params.model_copy(update={"metric": run["metric"]})


def _last_used(paths: ExperimentPaths) -> set[Path]:
    """Of an experiment that this config lacks, and another may have."""
    points = list(map(paths.point, paths.points_on_disk()))
    folders = [paths.receipt("any").parent, paths.baseline.work, *(point.work for point in points)]
    receipts = [Receipt.read(file) for folder in folders for file in folder.glob("*.json")]
    entries = {entry for receipt in receipts if receipt for entry in receipt.entries}
    entries |= entries_without_receipts(paths, _DOWNLOADS)
    return entries | {training.root for point in points if (training := current_training(point))}


def _unused_parts(graph: Graph, jobs: list[Job]) -> Iterator[Path]:
    """Encoded rows of a size or a test set that no point has, and language models that none uses."""
    used = set(jobs)
    for name in graph.experiments:
        for folder in sorted(ExperimentPaths(name).encoded("*").parent.glob("*")):
            job = graph.job("encode", name, part=folder.name)
            if job not in used:
                yield from (job.receipt, *job.outputs)
        for job in (graph.job("build_language_model", name), *graph.on_disk("sample_language_model", name)):
            if job not in used and job.folder.built_language_model.exists():
                yield from (job.receipt, job.folder.built_language_model)
        labelling = (graph.job(stage, name) for stage in ("read_unlabelled", "pseudo_label"))
        for job in (*labelling, *graph.on_disk("self_label", name)):
            if job not in used and job.receipt.exists():
                yield from (job.receipt, *job.outputs)


def _decoded_audio_of(cleaning: Cleaning) -> list[Path]:
    """These are further links to encoded rows, and go with the last other one."""
    going = _links(path for paths in cleaning.removals.values() for path in paths)
    return [file for file in DECODED_AUDIO.glob("*/*.arrow") if file.stat().st_nlink - going[_inode(file.stat())] == 1]


def _models_but_the_champions(graph: Graph) -> list[Path]:
    """The published folders and the cache's. A model that an experiment starts from keeps its weights.

    So does the best tuned model where the untouched one is the champion.
    """
    from snaketune.evaluation.champion import best_tuned, choose_champion

    kept = {parent.folder for name in graph.experiments if (parent := graph.parent(name))}
    others = []
    for name, settings in graph.experiments.items():
        results = read_experiment(name, settings, graph)
        champion = choose_champion(results)
        best = champion if champion and champion.point else best_tuned(results)
        kept |= {PointPaths(best.paths.root)} if best else set()
        others += [PointPaths(result.paths.root) for result in results.points if result is not best]
    trainings = set(map(current_training, kept))
    models = []
    for point in others:
        # A point that no run has adopted yet is not in the cache under its key, and would be trained again.
        training = current_training(point)
        if training and training not in trainings and training.outcome.exists():
            models += [point.published.model, training.model]
    return [model for model in dict.fromkeys(models) if model.is_dir() and not has_dropped_weights(model)]


def space_table(cleaning: Cleaning) -> str:
    """What there is and what would go. A file with several links counts once."""
    seen: set[Inode] = set()
    lines = ["In use now:"]
    places = [paths.root for paths in experiments_on_disk()]
    places += [*(kind for kind in sorted(CACHE.glob("*")) if kind != PLANS), Path("mlruns")]
    for place in places:
        sizes = {_inode(file): file.st_size for file in _stats([place])}
        if size := sum(size for inode, size in sizes.items() if inode not in seen):
            lines.append(f"{_in_units(size):>10}  {place}")
        seen |= sizes.keys()
    lines.append("\nNeeded by no current result:")
    going = _links(path for paths in cleaning.removals.values() for path in paths)
    for what, paths in cleaning.removals.items():
        freed = {_inode(file): file.st_size for file in _stats(paths) if going[_inode(file)] == file.st_nlink}
        going -= Counter({inode: going[inode] for inode in freed})
        names = f": {', '.join(str(path.relative_to(RESULTS)) for path in paths)}" if "experiments" in what else ""
        lines += [f"{_in_units(sum(freed.values())):>10}  {what}{names}"] if paths else []
    return "\n".join(lines)


def _stats(paths: Iterable[Path]) -> Iterator[os.stat_result]:
    for path in paths:
        if path.is_file():
            yield path.lstat()
        for folder, _, names in os.walk(path):
            yield from (Path(folder, name).lstat() for name in names)


def _inode(file: os.stat_result) -> Inode:
    return file.st_dev, file.st_ino


def _links(paths: Iterable[Path]) -> Counter[Inode]:
    return Counter(map(_inode, _stats(paths)))


def _in_units(size: int) -> str:
    from tqdm import tqdm

    return tqdm.format_sizeof(size, "B")
