"""All that is said about one experiment, for the page and for `forecast.json`."""

from collections.abc import Sequence
from typing import Any

from snaketune.report.analysis import amounts
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.diagnoses import diagnose
from snaketune.report.analysis.external import ExternalSystem
from snaketune.report.analysis.forecast_section import ForecastSection
from snaketune.report.analysis.headline import headline
from snaketune.report.analysis.next_step import next_step
from snaketune.report.analysis.ranking import Contest
from snaketune.report.analysis.recommendation import comparison_to_try
from snaketune.report.analysis.sampling import which_to_buy
from snaketune.report.analysis.search_range import choices
from snaketune.report.analysis.verdict import decide

FORMAT_VERSION = 1


class Findings:
    def __init__(self, curve: Curve, study: Sequence[Curve] = (), contest: Contest | None = None) -> None:
        self.curve = curve
        self.forecast_section = ForecastSection(curve)
        self.verdict = decide(self.forecast_section)
        self.next_step = next_step(self.forecast_section, self.verdict)
        self.target_cost = amounts.target_cost(self.forecast_section)
        self.extra_data = amounts.extra_data(self.forecast_section)
        self.which_to_buy = which_to_buy(curve, study)
        of_answers = self.forecast_section if curve.of_answers is curve else ForecastSection(curve.of_answers)
        self.external = [ExternalSystem(of_answers, *system) for system in curve.of_answers.external.items()]
        self.diagnoses = diagnose(curve)
        self.headline = headline(curve)
        self.choices = choices(curve)
        self.worth = contest and contest.worth_of(curve)
        advice = contest and contest.recommendation
        self.recommendation = advice if advice and curve in advice.among else None
        self.comparison = None if contest else comparison_to_try(curve)

    @property
    def remarks(self) -> list[str]:
        """Gives the sentences that follow the verdict: costs, amounts asked about, other systems, and any caveats."""
        section = self.forecast_section
        answers = () if section.flaw else (section.last_batch, self.target_cost, *self.extra_data)
        sentences = [*self._why_ranges_differ(), *(answer["sentence"] for answer in answers if answer)]
        sentences += self.which_to_buy + ([self.worth.sentence] if self.worth else [])
        sentences += [system.sentence for system in self.external]
        said = self.verdict.sentence + self.next_step.action
        if caveats := [diagnosis.caveat for diagnosis in self.diagnoses if diagnosis.caveat not in said]:
            sentences.append(f"Bear in mind that {', and that '.join(caveats)}.")
        return sentences

    def _why_ranges_differ(self) -> list[str]:
        curve, double = self.curve, self.forecast_section.double
        if self.verdict.answer != "yes" or not double or not double.low <= curve.now.value <= double.high:
            return []
        return [
            f"The range of that {curve.metric_name} includes getting worse, because it also holds the luck of one "
            "test set and one training. The gain's band is that of the curve itself, and stays above zero."
        ]

    def as_json(self) -> dict[str, Any]:
        content = {
            "verdict": self.verdict.answer,
            "summary": self.verdict.sentence,
            "next_step": str(self.next_step),
            "next_settings": self.next_step.settings,
            "recommendation": self.recommendation and self.recommendation.as_json(),
            "comparison_to_try": self.comparison and str(self.comparison),
            "remarks": self.remarks,
            "beats_baseline": self.curve.beats_baseline,
            "baseline_name": self.curve.baseline_name,
            "champion": self.curve.champion.result.model.as_posix() if self.curve.models else None,
            "min_gain": self.curve.settings.min_gain,
            "target_cost": self.target_cost,
            "extra_data": self.extra_data,
            "external": {system.name: system.as_json() for system in self.external},
            **self.forecast_section.figures(),
            "format": FORMAT_VERSION,
        }
        return _rounded(content)


def _rounded(content: Any) -> Any:
    """The last bits of a matrix product depend on the number of threads."""
    if isinstance(content, dict):
        return {key: _rounded(value) for key, value in content.items()}
    if isinstance(content, list):
        return [_rounded(item) for item in content]
    return float(f"{content:.6g}") if isinstance(content, float) else content
