"""Score other systems' answers to the test rows, as the experiment's own models are scored."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.data.prepare.questions import Question, questions
from snaketune.data.prepare.test_list import scored_clips
from snaketune.data.readers.by_clip import plain_id, read_hypotheses
from snaketune.evaluation.answers import generated_answer, with_metrics
from snaketune.evaluation.classes import score_classes
from snaketune.evaluation.likelihood import score_likelihood
from snaketune.evaluation.scores import Scores
from snaketune.evaluation.transcripts import score_transcripts
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, read_json, write_json
from snaketune.workflow.params import ExternalParams
from snaketune.workflow.paths import ScoredPaths

_OF_THE_LOSS = ("perplexity", "loss", "test_targets", "test_windows")


def score_external(params: ExternalParams) -> None:
    facts = read_json(params.paths.corpus_facts)
    of_text = _score_classes if "classes" in facts else _score_answers
    score = _score_transcripts if facts["modality"] == "speech" else of_text
    with atomically(params.paths.external) as folder:
        for name, file in params.files.items():
            scores = with_metrics(score(params, Path(file.path).expanduser()), params.scorers)
            scores.write(folder / name)
            write_json(ScoredPaths(folder / name).metrics, scores.metrics)


def _score_classes(params: ExternalParams, path: Path) -> Scores:
    """A system that writes "Spam " has not got "spam" wrong."""
    asked = questions(params.paths)
    references = [question.reference for question in asked]
    classes = {*references, *read_json(params.paths.corpus_facts)["classes"]}
    spelt = {name.strip().casefold(): name for name in sorted(classes)}
    given = _answers(path, asked, params.paths.test_list)
    hypotheses = [text if text in classes else spelt.get(text.strip().casefold(), text) for text in given]
    if classes.isdisjoint(hypotheses):
        raise UserError(f'No hypothesis of {path} is a class: it has "{given[0]}" where "{references[0]}" is right.')
    return score_classes(
        pa.table({"id": [each.id for each in asked], "reference": references, "hypothesis": hypotheses})
    )


def _score_answers(params: ExternalParams, path: Path) -> Scores:
    asked = questions(params.paths)
    records: dict[tuple[str, int], dict[str, Any]] = {}
    for question, hypothesis in zip(asked, _answers(path, asked, params.paths.test_list), strict=True):
        # Laid out as a model's, so that both have the same units. Another system tells no loss.
        blank = {"id": question.id, "window": question.window, "loss": 0, "targets": 1, "correct": None, "bytes": None}
        record = records.setdefault((question.id, question.window), blank | {"generated": []})
        record["generated"].append(generated_answer(question.reference, question.accepted, hypothesis, True))
    scores = score_likelihood(pa.Table.from_pylist(list(records.values())))
    own = {key: value for key, value in scores.metrics.items() if not key.startswith(_OF_THE_LOSS)}
    return Scores(own, scores.rows.drop_columns(["loss", "targets"]), scores.answers)


def _answers(path: Path, asked: list[Question], test_list: Path) -> list[str]:
    given = defaultdict(list)
    for name, text in read_hypotheses(path):
        given[name].append(text)
    wanted = Counter(plain_id(question.id) for question in asked)
    if faulty := [name for name, count in wanted.items() if len(given.get(name, ())) != count]:
        others = [name for name in given if name not in wanted]
        raise UserError(
            f"{path} must have a row for each of {test_list}, but {len(faulty):,} of the {len(wanted):,} ids do not, "
            f"such as {faulty[0]}, which has {len(given[faulty[0]])} and needs {wanted[faulty[0]]}."
            + (f" It has other ids, such as {others[0] or 'an empty one'}." if others else "")
            + " Where the system wrote nothing, leave the hypothesis empty."
        )
    return [given[plain_id(question.id)].pop(0) for question in asked]


def _score_transcripts(params: ExternalParams, path: Path) -> Scores:
    clips = scored_clips(params.paths)
    records = clips.rename_columns({"text": "reference"}).append_column("hit_length_cap", [[False] * len(clips)])
    records = records.append_column("hypothesis", [_hypotheses(path, clips, params.paths.test_list)])
    return score_transcripts(records, params.normalizer, params.replacements)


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
