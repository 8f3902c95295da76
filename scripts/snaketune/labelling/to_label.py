"""List the unlabelled rows to label next, as a table and as tasks for Label Studio with the champion's drafts."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.prepare.unlabelled import candidates, encoded_clips, encoded_texts, spread_over_speakers
from snaketune.data.readers.unlabelled import Unlabelled, read_recordings, read_texts
from snaketune.data.source_state import SourceSnapshot
from snaketune.labelling.unlabelled_rows import require_single_texts
from snaketune.launch.ranks import launch
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.findings import Findings
from snaketune.store.rows import SAMPLE_RATE, SPEECH_SCHEMA, Rows, row_writer, write_safe_csv
from snaketune.tasks import load_encoder
from snaketune.training.requests import Fold, Request
from snaketune.utils import wording
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, scratch_beside, write_json
from snaketune.workflow.graph import Graph
from snaketune.workflow.model_cache import has_dropped_weights
from snaketune.workflow.params import EvaluateParams, ToLabelParams
from snaketune.workflow.prepared import pretrained_folder
from snaketune.workflow.results import read_experiment
from snaketune.workflow.runtime import Runtime
from snaketune.workflow.scored_model import share_as_trained

_LOCAL_FILES = "/data/local-files/?d="


def choose_to_label(params: ToLabelParams, runtime: Runtime) -> None:
    experiment, paths = params.experiments[params.experiment], params.paths
    data, corpus = experiment.data, PreparedCorpus(paths)
    if not (data.unlabelled and experiment.points):
        raise UserError("What to label next needs a trained point, and data.unlabelled to choose from.")
    require_single_texts(corpus)
    curve = Curve(read_experiment(params.experiment, experiment, Graph(params.experiments)))
    snapshot = SourceSnapshot(data.unlabelled_corpus)
    rows = read_recordings(data, snapshot) if curve.is_speech else read_texts(data)
    rows, wanted = spread_over_speakers(candidates(rows, corpus, data), data.seed), _wanted(curve)
    with scratch_beside(paths.root / "work" / "drafts") as scratch:
        scratch.mkdir(exist_ok=True)
        file = scratch / "rows.arrow"
        chosen = _write_rows(file, rows, wanted, curve)
        if not chosen:
            raise UserError(f"Nothing in {data.unlabelled} is left to label.")
        drafts = _drafts(file, curve, runtime)
        lengths = Rows(file).column("length")
    hours = lengths / SAMPLE_RATE / 3600 if curve.is_speech else None
    _write_table(paths.to_label, chosen, hours, curve)
    write_json(paths.labelling_tasks, [_task(row, drafts.get(row.id), curve) for row in chosen])
    snapshot.save(paths.sources("choose_to_label"))
    amount = "" if hours is None else f" ({wording.duration(3600 * hours.sum())})"
    is_short = len(chosen) < wanted if hours is None else hours.sum() < curve.hours(wanted)
    lack = f", which is all there is of the {curve.rough_amount(wanted)} wanted" * bool(is_short)
    log.info("%s lists %s%s%s", paths.to_label, wording.counted(len(chosen), curve.noun), amount, lack)


def _wanted(curve: Curve) -> int:
    if curve.settings.extra_data:
        return max(curve.examples_in(curve.settings.extra_data[0]), 1)
    step = Findings(curve).next_step
    if not step.new_examples:
        log.warning("The verdict asks for no labels, so the list doubles the data. It says: %s", step.action)
    return step.new_examples or curve.sizes[-1].examples


def _write_rows(file: Path, rows: list[Unlabelled], wanted: int, curve: Curve) -> list[Unlabelled]:
    """Speech is wanted by its duration, since the new clips may be of another length than the old."""
    encoder: Any = load_encoder(curve.settings.task, curve.paths.tokenizer)
    with row_writer(file, SPEECH_SCHEMA if curve.is_speech else encoder.schema) as writer:
        if not curve.is_speech:
            if rows:
                writer.write_table(encoded_texts(rows[:wanted], encoder))
            return rows[:wanted]
        taken, samples_left = set(), curve.hours(wanted) * 3600 * SAMPLE_RATE
        for clip in encoded_clips(rows, encoder, curve.settings.data.language):
            writer.write_table(clip)
            taken.add(clip["id"][0].as_py())
            if (samples_left := samples_left - clip["length"][0].as_py()) <= 0:
                break
    return [row for row in rows if row.id in taken]


def _drafts(file: Path, curve: Curve, runtime: Runtime) -> dict[str, str]:
    """Gives the champion's greedy answer for each id; none if that is a new head."""
    scratch, point = file.parent, curve.champion.result.point
    weights = scratch / "model" if point else pretrained_folder(curve.paths)
    if point:
        if has_dropped_weights(model := curve.champion.result.model):
            raise UserError(f"`snaketune clean` dropped the best weights. Give Snakemake the target {model}")
        share_as_trained(curve.paths.point(point), scratch / "model")
    params = EvaluateParams.of(curve.name, curve.settings, point)
    decoding = params.evaluate.model_copy(update={"language_model": None, "prompts": []})
    params = params.model_copy(update={"evaluate": decoding, "test_sets": ["test"]})
    fold = Fold.saved_in(scratch, file, np.arange(len(Rows(file))))
    request = Request(params=params, runtime=runtime, weights=weights, folder=scratch, fold=fold)
    launch(request)
    if "unavailable" in read_json(request.outcome):
        return {}
    return {row["id"]: row["hypothesis"].strip() for row in pq.read_table(request.records("test")).to_pylist()}


def _write_table(path: Path, rows: list[Unlabelled], hours: np.ndarray | None, curve: Curve) -> None:
    settings = curve.settings
    cells: dict[str, list[Any]] = {"id": [row.id for row in rows], "speaker": [row.speaker for row in rows]}
    costs = [settings.price_per_example] * len(rows)
    if hours is None:
        cells["text"] = [row.text for row in rows]
    else:
        cells["hours"] = [f"{each:.6f}" for each in hours]
        costs = (settings.price_per_hour * hours).tolist() if settings.price_per_hour else costs
    cells["cost"] = [cost and f"{cost:.4f}" for cost in costs]
    write_safe_csv(path, list(cells), [pa.table(cells, schema=pa.schema(dict.fromkeys(cells, pa.string())))])


def _task(row: Unlabelled, draft: str | None, curve: Curve) -> dict[str, Any]:
    """The names are those of Label Studio's own templates for transcription and for classifying text."""
    if curve.is_speech:
        data = {"audio": _LOCAL_FILES + quote(row.id)}
        result = {"from_name": "transcription", "to_name": "audio", "type": "textarea", "value": {"text": [draft]}}
    else:
        data = {curve.settings.data.columns.get("text", "text"): row.text}
        result = {"from_name": "label", "to_name": "text", "type": "choices", "value": {"choices": [draft]}}
    data |= {curve.settings.data.columns.get("speaker") or "speaker": row.speaker} if row.speaker else {}
    predictions = [] if draft is None else [{"model_version": f"{curve.name}, model-labelled", "result": [result]}]
    return {"data": data, "predictions": predictions}
