"""Scoring the validation rows during a training: all of them, or the few that `epochs: auto` watches."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from snaketune.config.train import Decoding, Precision
from snaketune.evaluation.answers import mean_shortfall, with_shortfalls
from snaketune.tasks.examples import Examples
from snaketune.training.batching import Batcher
from snaketune.training.distributed.strategy import Strategy
from snaketune.training.inference import score_examples
from snaketune.utils.rng import keyed_bits
from snaketune.workflow.params import TrainParams

Records = list[dict[str, Any]]
_FORCED_ERRORS = "token_error_rate"


@dataclass(frozen=True)
class Validated:
    records: Records
    scores: dict[str, float]
    """The main metric or what stands for it, then the loss. Lower is better."""

    def beats(self, best: dict[str, float]) -> bool:
        # Early on, CTC gets every word wrong at every validation; then the loss decides.
        return not best or _rank(self.scores) < _rank({name: best[name] for name in self.scores})

    @property
    def says_nothing(self) -> bool:
        return all(record.get("hypothesis") == "" for record in self.records)


def _rank(scores: dict[str, float]) -> list[float]:
    """Neither of the two that stand for decoding chooses alone: the errors are noisy, and the loss rises too soon."""
    if _FORCED_ERRORS in scores:
        return [scores[_FORCED_ERRORS] * scores["loss"], scores["loss"]]
    return list(scores.values())


class Validation:
    def __init__(
        self, strategy: Strategy, examples: Examples, batcher: Batcher, precision: Precision, params: TrainParams
    ):
        self._strategy, self._examples, self._params = strategy, examples, params
        self._scorer = None if params.pilot_rows else params.scorer  # Pilots are compared by their loss.
        self._batcher = copy.copy(batcher)  # Where it has to shrink, training need not.
        self._decoding = Decoding(
            precision=precision, exact_match=bool(self._scorer), answer_tokens=params.answer_tokens
        )

    def __len__(self) -> int:
        return len(self._examples)

    def score(self, watched: int | None = None) -> Records:
        """Scores every example, or `watched` of them in the cheapest way. The records lack some after a signal."""
        task, examples = self._strategy.task, self._examples
        if watched is not None:
            # By content, so that the order of the file does not matter.
            draws = keyed_bits(examples.store.column("digest")[examples.row], examples.start)
            examples = examples.batch(np.argsort(draws, kind="stable")[:watched])
        is_forced = watched is not None and not self._scorer and task.can_force_targets(examples)
        return score_examples(self._strategy, examples, self._batcher, self._decoding, is_forced)

    def summarize(self, records: Records) -> Validated:
        targets = max(1, sum(record["targets"] for record in records))
        loss = math.fsum(record["loss"] for record in records) / targets
        ranks, metric = self._strategy.ranks, self._params.metric
        if records and "token_errors" in records[0]:
            main = {_FORCED_ERRORS: sum(record["token_errors"] for record in records) / targets}
        elif self._scorer:
            # On one rank, since all must take the same decisions, and a judge may not give the same score twice.
            records = ranks.broadcast(with_shortfalls(records, self._scorer) if ranks.is_main else [])
            main = {metric: mean_shortfall(records)}
        elif self._params.pilot_rows and (self._params.scorer or self._params.task == "text_classification"):
            main = {}  # Accuracy creeps up long after the loss, by which pilots are compared, has turned.
        else:
            main = {metric: self._strategy.task.validate(records, metric)}
        return Validated(records, main | {"loss": loss})
