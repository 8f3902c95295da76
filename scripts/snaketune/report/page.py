"""results/report.html, which needs no other file, no network and no script."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import jinja2

from snaketune import __version__
from snaketune.config import layout
from snaketune.config.tasks import DESCRIPTIONS
from snaketune.files import atomically, remove, write_json
from snaketune.report import charts, rivals, tables, wording
from snaketune.report.answer import answer
from snaketune.report.audio import LONGEST_SECONDS, clips_as_mp3
from snaketune.report.curve import Curve
from snaketune.report.diagnoses import Diagnosis, diagnose
from snaketune.report.outlook import Outlook
from snaketune.report.transcripts import Errors
from snaketune.results import ExperimentResults
from snaketune.scoring.error_rates import ErrorMetric
from snaketune.scoring.scores import read_rows

_FEW_CONFUSIONS = 4


@dataclass(frozen=True)
class Section:
    curve: Curve
    outlook: Outlook
    diagnoses: list[Diagnosis]
    answer: list[str]
    chart: bytes
    loss_chart: bytes | None
    speech: dict[str, Any] | None


def write_page(experiments: list[ExperimentResults]) -> None:
    """Also writes `curve.svg` and `forecast.json` for each experiment that has a result."""
    sections, empty = [], []
    for results in experiments:
        if results.baseline or results.points:
            section = _section(Curve(results))
            write_json(results.paths.forecast, section.outlook.as_json())
            _write(results.paths.curve, section.chart)
            sections.append(section)
        else:
            # Those on disk would be of other settings or data.
            remove(results.paths.forecast)
            remove(results.paths.curve)
            empty.append(results.name)
    curves = [section.curve for section in sections]
    page = (
        _environment()
        .get_template("page.html")
        .render(
            sections=sections,
            empty=empty,
            contests=rivals.contests(curves),
            incomparable=rivals.incomparable(curves),
        )
    )
    _write(layout.REPORT, page.encode())


def _section(curve: Curve) -> Section:
    outlook = Outlook(curve)
    diagnoses = diagnose(curve, outlook)
    return Section(
        curve,
        outlook,
        diagnoses,
        answer(curve, outlook, diagnoses),
        charts.learning_curve(curve, outlook),
        charts.loss_curves(curve) if curve.sizes else None,
        _speech_errors(curve) if curve.is_speech else None,
    )


def _speech_errors(curve: Curve) -> dict[str, Any]:
    errors = Errors(read_rows(curve.best.result.paths.root), cast(ErrorMetric, curve.metric))
    worst = errors.worst_clips()
    confusions = {"words" if curve.metric == "wer" else "characters": errors.confusions()}
    if curve.metric == "wer" and len(confusions["words"]) < _FEW_CONFUSIONS:
        # Where few words are wrong in the same way twice, letters still are.
        confusions["characters"] = Errors(errors.rows, "cer").confusions()
    return {
        "worst": worst,
        "audio": clips_as_mp3(curve.paths.rows("test"), [clip["id"] for clip in worst]),
        "confusions": confusions,
        "speakers": errors.by_speaker(),
        "durations": errors.by_duration(),
    }


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("snaketune.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        say=wording,
        tables=tables,
        task_names={name: task.title for name, task in DESCRIPTIONS.items()},
        longest_seconds=LONGEST_SECONDS,
        version=__version__,
    )
    environment.filters.update(
        base64=lambda content: base64.b64encode(content).decode(),
        number=lambda value: f"{value:,.0f}",
        percent=lambda share: f"{share:.0%}",
    )
    return environment


def _write(path: Path, content: bytes) -> None:
    with atomically(path) as draft:
        draft.write_bytes(content)
