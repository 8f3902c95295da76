"""Choosing among trainings of snaketune 0.1.0, which kept their validation's totals and not its records."""

from snaketune.config.base import SPEECH
from snaketune.utils.files import read_json
from snaketune.workflow.results import ExperimentResults, Result


def lacks_records(*models: Result) -> bool:
    return not all(model.paths.validation_records.exists() for model in models)


def was_counted_strictly(model: Result, results: ExperimentResults) -> bool:
    """Its errors on validation cannot be set against the untouched model's, nor be counted again."""
    return results.settings.task in SPEECH and lacks_records(model)


def differ_beyond_interval(rival: Result, other: Result, results: ExperimentResults) -> bool:
    """The test interval lends its width, scaled to the validation set's size. The test score counts for nothing."""
    if rival.validation is None or other.validation is None or not results.paths.audit.exists():
        return False
    metric, rows = results.settings.metric, read_json(results.paths.audit)["splits"]["validation"]["rows"]
    half_width = (rival.metrics[f"{metric}_high"] - rival.metrics[f"{metric}_low"]) / 2
    return abs(rival.validation - other.validation) > half_width * (rival.metrics["test_examples"] / rows) ** 0.5
