"""Rank the training clips by how badly audio and transcript agree, as heard by a model that has not trained on them."""

from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from snaketune.config.base import TEXT
from snaketune.config.sweep import Point
from snaketune.evaluation.suspects import COLUMNS, Judged
from snaketune.launch.ranks import launch
from snaketune.store.rows import Rows, write_safe_csv
from snaketune.tasks.preparation import tokenizer_digest
from snaketune.tasks.speech.whisper.neighbours import Neighbours
from snaketune.training.pilots import with_first_rate
from snaketune.training.requests import Fold, Request
from snaketune.utils.console import log
from snaketune.utils.digests import digest_json
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, remove, write_json
from snaketune.utils.rng import keyed_bits
from snaketune.workflow import cache
from snaketune.workflow.model_cache import JUDGEMENTS
from snaketune.workflow.params import EvaluateParams, SuspectsParams, TrainParams
from snaketune.workflow.paths import TrainingPaths, pool_part
from snaketune.workflow.prepared import own_rows, pretrained_folder, pretrained_version
from snaketune.workflow.runtime import Runtime

Records = list[dict[str, Any]]

_TRIAL_CLIPS = 48
_GOOD_ENOUGH, _TOO_POOR = 0.25, 0.6  # The median clip's character error rate.
_PLAYED = 12


def find_suspects(params: SuspectsParams, runtime: Runtime) -> None:
    if params.task in TEXT:
        raise UserError(f"Suspects are clips whose transcript may be wrong, and {params.task} has none.")
    judges = _Judges(params, runtime)
    order = np.argsort(keyed_bits(judges.pool.column("key")[: own_rows(params.paths, judges.part)]), kind="stable")
    tried, others = order[:_TRIAL_CLIPS], order[_TRIAL_CLIPS:]
    records = judges.untouched(tried)
    is_untouched = bool(records) and _judged(params, records).usual_error_rate <= _GOOD_ENOUGH
    if is_untouched:
        records += judges.untouched(others) if len(others) else []
    elif len(order) < 2:
        raise UserError("The untouched model cannot judge the one training clip, and there is no other to tune it on.")
    else:
        log.info("the untouched model hears too little, so two are tuned on half of the clips each")
        records = judges.tuned(order[::2], order[1::2]) + judges.tuned(order[1::2], order[::2])
    judged = _judged(params, records)
    ranking, usual = judged.ranking(), judged.usual_error_rate
    if usual > _TOO_POOR:
        log.warning(
            "The judges get %.0f%% of a usual clip's characters wrong, so the ranking says little.", 100 * usual
        )
    cells = pa.Table.from_pylist(ranking).cast(pa.schema(dict.fromkeys(COLUMNS, "string")))
    write_safe_csv(params.paths.suspects, COLUMNS, [cells])
    facts = {"format": 1, "part": judges.part, "clips": len(ranking), "is_untouched": is_untouched, "usual_cer": usual}
    write_json(params.paths.top_suspects, facts | {"top": [row for row in ranking[:_PLAYED] if row["score"]]})
    log.info(
        "ranked %s clips in %s; `snaketune report` adds the first to the report",
        f"{len(ranking):,}",
        params.paths.suspects,
    )


def _judged(params: SuspectsParams, records: Records) -> Judged:
    return Judged.of(records, params.evaluate.normalizer, params.evaluate.replacements)


class _Judges:
    """What they heard is kept in the cache. A tuned judge resumes like any training, and its weights then go."""

    def __init__(self, params: SuspectsParams, runtime: Runtime) -> None:
        paths, self._runtime = params.paths, runtime
        size = max(params.sizes, key=lambda size: read_json(paths.encoded(pool_part(size)) / "part.json")["rows"])
        self.part = pool_part(size)
        self._file = paths.rows(self.part)
        self.pool = Rows(self._file)
        shared: dict[str, Any] = {"experiment": params.experiment, "task": params.task, "model": params.model}
        shared["metric"] = params.with_corpus_metric().metric
        self._training = with_first_rate(
            TrainParams(point=Point(dataset_size=size, percent_sample=Decimal(1), seed=0), train=params.train, **shared)
        )
        decoding = params.evaluate.model_copy(update={"normalizer": "basic", "replacements": {}})
        self._scoring = EvaluateParams(evaluate=decoding, test_sets=["test"], **shared)
        self._key = [
            params.version,
            self._scoring.settings(),
            pretrained_version(paths),
            tokenizer_digest(paths.tokenizer),
        ]

    def untouched(self, clips: NDArray) -> Records:
        """Nothing for a checkpoint without a head."""
        with cache.entry(JUDGEMENTS, digest_json([self._key, self._content(clips)])) as folder:
            self._start_anew_if_forced(folder)
            return self._hear(clips, pretrained_folder(self._scoring.paths), folder)

    def tuned(self, learnt: NDArray, clips: NDArray) -> Records:
        validation = Rows(self._training.paths.rows("validation")).digest()
        training = [
            self._training.settings(),
            self._content(learnt),
            Neighbours.of(self.pool, learnt).digest,
            validation,
        ]
        with cache.entry(JUDGEMENTS, digest_json([self._key, self._content(clips), training])) as folder:
            self._start_anew_if_forced(folder)
            judge = TrainingPaths(folder / "judge")
            request = self._request(self._training, learnt, pretrained_folder(self._scoring.paths), judge.root)
            if not (folder / request.outcome.name).exists() and not request.outcome.exists():
                launch(request)
            records = self._hear(clips, judge.model, folder)
            remove(judge.root)
            return records

    def _content(self, clips: NDArray) -> list[Any]:
        return [self.pool.digest(clips), digest_json(self.pool.take(clips, ["id"])["id"].to_pylist())]

    def _start_anew_if_forced(self, folder: Path) -> None:
        if self._runtime.forced:
            remove(folder)

    def _hear(self, clips: NDArray, weights: Path | None, folder: Path) -> Records:
        request = self._request(self._scoring, clips, weights, folder)
        if not request.outcome.exists():
            launch(request)
        if "unavailable" in read_json(request.outcome):
            return []
        return pq.read_table(request.records("test")).to_pylist()

    def _request(
        self, params: TrainParams | EvaluateParams, clips: NDArray, weights: Path | None, folder: Path
    ) -> Request:
        fold = Fold.saved_in(folder, self._file, clips)
        return Request(params=params, runtime=self._runtime, weights=weights, folder=folder, fold=fold)
