"""Made-up results, laid out as the workflow writes them and scored by the real arithmetic."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune.config.experiment import Experiment
from snaketune.config.metrics import validation_metric
from snaketune.config.sweep import Point
from snaketune.evaluation.likelihood import score_likelihood
from snaketune.evaluation.scores import Scores
from snaketune.evaluation.transcripts import score_transcripts
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.findings import Findings
from snaketune.report.render.page import write_report
from snaketune.report.render.summary import write_summary
from snaketune.store.rows import SAMPLE_RATE, SPEECH_SCHEMA, row_writer
from snaketune.utils.files import read_json, write_json
from snaketune.workflow.params import StudyParams
from snaketune.workflow.paths import REPORT, ExperimentPaths
from snaketune.workflow.prepared import current_inputs
from snaketune.workflow.results import read_experiment
from tests.receipts import vouch_for

WORDS = ["climb", "descend", "runway", "left", "right", "tower", "cleared", "hold", "short", "wind", "taxi"]
SETTLED = [3.0, 2.2, 2.0, 2.0]
IMPROVING = [3.0, 2.6, 2.3, 2.0]
OVERFITTED = [3.0, 2.0, 2.2, 2.5]
FIVE_SIZES = [0.0625, 0.125, 0.25, 0.5, 1]
POOL = 1600


def true_wer(examples: float) -> float:
    return 0.08 + 3 * examples**-0.45 if examples else 0.6


def true_loss(examples: float) -> float:
    return 1.5 + 6 * examples**-0.3 if examples else 4.0


@dataclass
class Study:
    """One experiment, whose results a test writes one by one or with `finish`."""

    name: str
    task: str = "speech_seq2seq"
    config: dict[str, Any] = field(default_factory=dict)
    test_rows: int = 60
    test_speakers: int = 4
    train_speakers: int = 12
    tokenizer: str = "tokenizer"

    def __post_init__(self):
        given = {"task": self.task, "data": {"source": "corpus"}, "model": "owner/model"} | self.config
        # Unless a test says otherwise, the made-up trainings had a fixed length and rate.
        length = {} if "steps" in given.get("train", {}) else {"epochs": 3}
        given["train"] = length | {"learning_rate": 2e-5} | given.get("train", {})
        self.settings = Experiment.model_validate(given)
        self.paths = ExperimentPaths(self.name)
        self.is_speech = self.task.startswith("speech")

    def finish(self, at=lambda point: {}, **how):
        self.score(None)
        for point in self.settings.points:
            self.score(point, **how, **at(point))
        return self

    def score(self, point: Point | None, level=None, extra_level=None, edit=None, losses=SETTLED, torch="2.13", **run):
        """Further keywords replace entries of `run.json`."""
        examples = point.sample_size(POOL) if point else 0
        random = np.random.default_rng([examples, point.seed if point else 0])
        if level is None:
            level = (true_wer if self.is_speech else true_loss)(examples) * random.normal(1, 0.004)
        folder = self.paths.scored_at(point)
        metrics = {"train_examples": examples}
        for name in ("test", *self.settings.data.extra_tests):
            scores = self._scores(level if name == "test" else extra_level or level, random, edit)
            scores.write(folder.test_set(name))
            prefix = "" if name == "test" else f"{name}_"
            metrics |= {prefix + key: value for key, value in scores.metrics.items()}
        prompts = [{"prompt": text, "outputs": [f"{text} and so on"]} for text in self.settings.evaluate.prompts]
        if point:
            self._train(point, examples, metrics[self.settings.metric], losses, torch, prompts, run)
        write_json(folder.metrics, metrics)
        scored = {
            "format": 1,
            "inputs": current_inputs(self.paths),
            "model_fingerprint": "fingerprint",
            "metric": self.settings.metric,
            "test_hashes": {"test": f"{self.task}{self.test_rows}"},
            "tokenizer_hash": self.tokenizer,
            "prompts": prompts,
            "versions": {"torch": torch},
        }
        write_json(folder.scored, scored)
        vouch_for(self.name, self.settings, point)

    def write_history(self, point, lines):
        self.paths.point(point).published.history.write_text("".join(json.dumps(line) + "\n" for line in lines))

    def add_audio(self):
        tone = (8000 * np.sin(np.arange(2 * SAMPLE_RATE) * 2 * np.pi * 440 / SAMPLE_RATE)).astype(np.int16)
        rows = [{"id": f"clip{row:04}", "audio": tone.tobytes()} for row in range(self.test_rows)]
        with row_writer(self.paths.rows("test"), SPEECH_SCHEMA) as writer:
            writer.write_table(pa.Table.from_pylist(rows, SPEECH_SCHEMA))
        return self

    def add_audit(self, note="Validation was drawn from the training rows.", **changes):
        lengths = {"unit": "seconds", "min": 1.2, "median": 4.5, "p95": 8.0, "max": 11.0}
        split = {"rows": POOL, "hours": 2.0, "speakers": 12, "top_speaker_share": 0.2, "lengths": lengths}
        audit = {
            "format": 1,
            "read": POOL + self.test_rows + 3,
            "kept": POOL + self.test_rows,
            "filtered": {"too_short": 1},
            "rejected": {"missing_audio": 2},
            "splits": {"train": split, "test": split | {"rows": self.test_rows}},
            "split_by": "speaker",
            "rare_characters": {"é": 1, "<": 2, "\u200b": 1},
            "overlap": {"speakers": 0, "sentences": 2},
            "notes": [note],
        }
        write_json(self.paths.audit, audit | changes)
        return self

    def results(self):
        return read_experiment(self.name, self.settings)

    def with_levels(self, levels, at=lambda point: {}, **how):
        """Scores the points without a baseline, each size at the next of these losses or error rates."""
        shares = sorted(set(self.settings.percent_sample))
        for point in self.settings.points:
            self.score(point, level=levels[shares.index(point.percent_sample)], **how, **at(point))
        return self

    def findings(self):
        return Findings(Curve(self.results()))

    def forecast(self):
        return read_json(self.paths.forecast)

    def _scores(self, level, random, edit) -> Scores:
        shared = np.random.default_rng(0)
        if not self.is_speech:
            targets = shared.integers(20, 60, self.test_rows)
            losses = level * targets * shared.normal(1, 0.1, len(targets)) * random.normal(1, 0.01, len(targets))
            windows = [
                {
                    "id": f"row{row}",
                    "window": 0,
                    "loss": loss,
                    "targets": count,
                    "correct": None,
                    "bytes": 4 * count,
                }
                for row, (loss, count) in enumerate(zip(losses, targets, strict=True))
            ]
            if self.settings.metric == "exact_match":  # The level is the share of wrong answers.
                for row, window in enumerate(windows):
                    said = "no" if (row * 0.618) % 1 < level else "yes"
                    texts = {"reference": "yes", "reference_normalized": "yes", "hypothesis_normalized": said}
                    window["generated"] = [texts | {"hypothesis": said, "is_finished": True}]
            return score_likelihood(pa.Table.from_pylist(windows))
        clips = []
        for row in range(self.test_rows):
            said = shared.choice(WORDS, shared.integers(6, 16))
            # Much of what is hard for one model is hard for the next.
            ease = np.where(random.random(len(said)) < 0.05, random.random(len(said)), shared.random(len(said)))
            heard = [word + "s" * int(wrong) for word, wrong in zip(said, ease < level, strict=True)]
            clip = {
                "id": f"clip{row:04}",
                "speaker": f"speaker{row % self.test_speakers}",
                "seconds": 0.4 * len(said),
                "reference": " ".join(said).capitalize() + ".",
                "hypothesis": " ".join(heard),
                "hit_length_cap": False,
            }
            clips.append(clip | (edit(row, clip) if edit else {}))
        return score_transcripts(pa.Table.from_pylist(clips), "basic")

    def _train(self, point, examples, score, losses, torch, prompts, changes):
        paths, metric = self.paths.point(point), validation_metric(self.settings.metric)
        score = 1 - score if metric == "answer_error_rate" else score
        paths.work.mkdir(parents=True, exist_ok=True)
        lines = [{"step": step, "loss": 1 + 3 * step**-0.5} for step in range(1, 5 * len(losses) + 1)]
        for line, loss in zip(lines[4::5], losses, strict=True):
            line |= {
                "validation_loss": loss,
                f"validation_{metric}": score * loss / min(losses),
                "prompts": prompts,
            }
        self.write_history(point, lines)
        speech = {
            "hours": examples / 800,
            "speakers": self.train_speakers,
            "top_speaker_share": min(1.5 / self.train_speakers, 1),
        }
        run = {
            "format": 1,
            "fingerprint": f"{examples} {point.seed}",
            "validation_hash": self.task,
            "versions": {"torch": torch},
            "precision": "fp32",
            "steps": len(lines),
            "best_step": 5 * (int(np.argmin(losses)) + 1),
            "stopped_early": False,
            "validation": {"loss": min(losses), metric: score},
            "train_seconds": examples / 4,
            "sample": speech if self.is_speech else {"tokens": 40 * examples},
        }
        write_json(paths.published.run, run | changes)


def searched(rates, edge=None):
    """For `run.json`: pilots on 100 rows that all points share, and a training at the rate of the best, the last."""

    def of(point):
        pilots = [
            {"values": {"learning_rate": rate}, "validation": {"loss": 9 - place}, "pilot_rows": 100}
            | {"steps": 7, "examples_seen": 200, "train_seconds": 10, "cache_entry": f"pilot {rate}"}
            for place, rate in enumerate(rates)
        ]
        own = {"values": pilots[-1]["values"], "validation": {"wer": 0.2, "perplexity": 9, "loss": 2}, "chosen": True}
        own |= {"steps": 20, "train_seconds": point.sample_size(POOL) / 4, "cache_entry": str(point)}
        return {"trials": [*pilots, own], "search": {"learning_rate": rates[-1], "pilot_rows": 100, "edge": edge}}

    return of


def params_of(*studies: Study) -> StudyParams:
    return StudyParams(version=1, experiments={study.name: study.settings for study in studies})


def publish(*studies: Study) -> str:
    write_summary(params_of(*studies))
    write_report(params_of(*studies))
    return REPORT.read_text(encoding="utf-8")
