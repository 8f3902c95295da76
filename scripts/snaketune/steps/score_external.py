"""Score other systems' transcripts of the test clips, as the experiment's own models are scored."""

from collections import Counter
from pathlib import Path

import pyarrow as pa

from snaketune.console import log
from snaketune.data.readers.by_clip import plain_id, read_hypotheses
from snaketune.errors import UserError
from snaketune.evaluation.transcripts import score_transcripts
from snaketune.files import atomically, write_json
from snaketune.pipeline.jobs import ExternalJob
from snaketune.pipeline.paths import ScoredPaths
from snaketune.pipeline.results import corpus_metric
from snaketune.steps._entry import run_step
from snaketune.steps.list_test import scored_clips


def score_external(job: ExternalJob) -> None:
    clips, metric = scored_clips(job.paths), corpus_metric(job.paths, "wer")
    records = clips.rename_columns({"text": "reference"}).append_column("hit_length_cap", [[False] * len(clips)])
    with atomically(job.paths.external) as folder:
        for name, file in job.files.items():
            hypotheses = _hypotheses(Path(file.path).expanduser(), clips, job.paths.test_list)
            scores = score_transcripts(
                records.append_column("hypothesis", [hypotheses]), job.normalizer, job.replacements
            )
            scores.write(folder / name)
            write_json(ScoredPaths(folder / name).metrics, scores.metrics)
            log.info("%s %s: %.4f", name, metric, scores.metrics[metric])


def _hypotheses(path: Path, clips: pa.Table, test_list: Path) -> list[str]:
    places, others = _places(clips), []
    found: dict[int, str] = {}
    for name, text in read_hypotheses(path):
        if name not in places:
            others.append(name)
        elif found.setdefault(places[name], text) != text:
            raise UserError(f"{path} has two different transcripts of {name}.")
    if missing := [name for place, name in enumerate(clips["id"].to_pylist()) if place not in found]:
        # Counted as silence, they would flatter the experiment's own models.
        raise UserError(
            f"{path} lacks {len(missing):,} of the {len(clips):,} clips of {test_list}, such as {missing[0]}."
            + (f" It has other ids, such as {others[0] or 'an empty one'}." if others else "")
            + " A clip for which the system wrote nothing needs a row with an empty hypothesis."
        )
    return [found[place] for place in range(len(clips))]


def _places(clips: pa.Table) -> dict[str, int]:
    """By id, and by the name of a file that holds no other test clip, since services answer with those."""
    rows = clips.select(["id", "audio", "clip"]).to_pylist()
    names = [
        {plain_id(form) for file in filter(None, (row["audio"], row["clip"])) for form in _forms(file)} for row in rows
    ]
    uses = Counter(name for own in names for name in own)
    by_file = {name: place for place, own in enumerate(names) for name in own if uses[name] == 1}
    return by_file | {plain_id(row["id"]): place for place, row in enumerate(rows)}


def _forms(file: str) -> list[str]:
    return [file, Path(file).name, Path(file).stem]


if __name__ == "__main__":
    run_step(score_external)
