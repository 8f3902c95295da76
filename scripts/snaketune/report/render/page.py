"""results/report.html, which needs no network, no script and, but for its clips, no other file."""

import base64
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from snaketune import __version__
from snaketune.config.metrics import rises
from snaketune.config.tasks import DESCRIPTIONS
from snaketune.evaluation.classes import ClassScore
from snaketune.evaluation.scores import read_rows
from snaketune.report.analysis import ranking, search_range
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.findings import Findings
from snaketune.report.analysis.flaws import flaw_name
from snaketune.report.analysis.transcripts import Errors
from snaketune.report.analysis.worth import Worth, seconds_per_example
from snaketune.report.render import charts, provenance, tables
from snaketune.report.render.audio import LONGEST_SECONDS, write_clips
from snaketune.report.render.classes import class_scores, write_classes
from snaketune.report.render.groups import GroupTable, group_tables, write_groups
from snaketune.store.problems import gathered_warnings
from snaketune.utils import wording
from snaketune.utils.files import atomically, read_json, remove, write_csv, write_json
from snaketune.workflow import paths
from snaketune.workflow.params import StudyParams
from snaketune.workflow.results import ExperimentResults, read_study

_FEW_CONFUSIONS = 4
_LINK_WITHIN_PAGE = re.compile(r'<a href="#[^"]*">([^<]*)</a>')
_MEDIA_TYPES = {"pdf": "application/pdf", "png": "image/png", "csv": "text/csv"}


@dataclass(frozen=True)
class Section:
    findings: Findings
    chart: charts.Chart
    loss_chart: charts.Chart | None
    speech: dict[str, Any] | None
    groups: list[GroupTable]
    suspects: dict[str, Any] | None
    classes: list[ClassScore]


def write_page(experiments: list[ExperimentResults]) -> None:
    """Also writes `worth.csv`, and `curve.svg`, `forecast.json`, any `groups.csv` and a page for each experiment."""
    sections = []
    scored = {results.name: Curve(results) for results in experiments if results.baseline or results.points}
    curves = list(scored.values())
    contests = ranking.contests(curves)
    contest_of = {curve.name: contest for contest in contests for curve, _ in contest.entries}
    _write_worth([worth for contest in contests for worth in contest.worths])
    for results in experiments:
        remove(results.paths.groups)
        remove(results.paths.classes)
        remove(results.paths.clips)
        if results.name in scored:
            section = _section(
                Findings(scored[results.name], curves, contest_of.get(results.name)), results.has_suspects
            )
            write_json(results.paths.forecast, section.findings.as_json())
            _write(results.paths.curve, section.chart.files["svg"])
            if section.classes:
                write_classes(section.findings.curve, section.classes)
            if results.has_groups:
                write_groups(section.findings.curve.of_answers)
            _write(results.paths.report, _page([results], [section], [], has_links=False))
            sections.append(section)
        else:
            # Those on disk would be of other settings or data.
            remove(results.paths.forecast)
            remove(results.paths.curve)
            remove(results.paths.report)
    _write(paths.REPORT, _page(experiments, sections, contests, has_links=True))


def _write_worth(found: list[Worth]) -> None:
    """Writes how many times as many rows the reference needs for each other experiment's score."""
    rows = [
        [each.curve.name, each.against.name, each.examples, *(f"{number:.4g}" for number in each.multiple)]
        for each in found
        if each.examples
    ]
    write_csv(paths.WORTH, ["experiment", "against", "train_examples", "multiple", "low", "high"], rows)


def _page(
    experiments: list[ExperimentResults], sections: list[Section], contests: list[ranking.Contest], has_links: bool
) -> bytes:
    """MLflow shows a page in a frame in which no link works, not even one within the page. It gets no clips."""
    curves = [section.findings.curve for section in sections]
    template = _environment(has_links).get_template("page.html")
    page = template.render(
        sections=sections,
        empty=[each.name for each in experiments if not (each.baseline or each.points)],
        experiments=experiments,
        warnings={each.name: gathered_warnings(each.paths.audit, each.paths.baseline.root) for each in experiments},
        date=provenance.last_scored(curves),
        contests=[(contest, _comparison(contest, sections)) for contest in contests],
        incomparable=ranking.incomparable(curves),
    )
    return (page if has_links else _LINK_WITHIN_PAGE.sub(r"\1", page)).encode()


def _section(findings: Findings, has_suspects: bool) -> Section:
    curve = findings.curve
    return Section(
        findings,
        charts.learning_curve(findings.forecast_section),
        charts.loss_curves(curve) if curve.sizes else None,
        _speech_errors(curve) if curve.is_speech else None,
        group_tables(curve.of_answers),
        _suspects(curve.paths) if has_suspects else None,
        class_scores(curve),
    )


def _suspects(experiment: paths.ExperimentPaths) -> dict[str, Any]:
    found = read_json(experiment.top_suspects)
    return found | {"audio": write_clips(experiment, found["part"], [clip["id"] for clip in found["top"]])}


def _comparison(contest: ranking.Contest, sections: list[Section]) -> charts.Chart | None:
    forecasts = {section.findings.curve: section.findings.forecast_section for section in sections}
    trained = [forecasts[curve] for curve, _ in contest.entries if curve.sizes]
    return charts.comparison(trained) if len(trained) > 1 else None


def _speech_errors(curve: Curve) -> dict[str, Any]:
    errors = Errors(read_rows(curve.champion.result.paths.root), curve.error_rate)
    worst = errors.worst_clips()
    confusions = {"words" if curve.error_rate == "wer" else "characters": errors.confusions()}
    if curve.error_rate == "wer" and len(confusions["words"]) < _FEW_CONFUSIONS:
        # Where few words are wrong in the same way twice, letters still are.
        confusions["characters"] = Errors(errors.rows, "cer").confusions()
    return {
        "worst": worst,
        "audio": write_clips(curve.paths, "test", [clip["id"] for clip in worst]),
        "confusions": confusions,
        "speakers": errors.by_speaker(),
        "durations": errors.by_duration(),
    }


@cache
def _environment(has_links: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("snaketune.report.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        has_links=has_links,
        say=wording,
        rises=rises,
        tables=tables,
        search_range=search_range,
        flaw_name=flaw_name,
        seconds_per_example=seconds_per_example,
        provenance=provenance,
        media_types=_MEDIA_TYPES,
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


def write_report(params: StudyParams) -> None:
    write_page(read_study(params.experiments))
