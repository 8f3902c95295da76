"""What MLflow's pages say of an experiment, a run and a model, in Markdown."""

import re
from textwrap import indent

from snaketune.config.value_lists import label
from snaketune.utils import wording
from snaketune.utils.files import read_json
from snaketune.workflow.records import Trial
from snaketune.workflow.results import ExperimentResults, Result

_ROWS_SHOWN = 30
_AS_CHAMPION = "\n\nThis is the champion. "


def of_result(experiment: str, result: Result, is_champion: bool = False) -> str:
    text = f"{_subject(result)}: test {_score(result)} (95% interval {_interval(result)}).{_rate_search(result)}"
    return f"{text}{_AS_CHAMPION}{_loading(experiment)}" if is_champion else text


def without_loading(description: str) -> str:
    """Shortens the description of a run that is no longer the champion."""
    return description.partition(_AS_CHAMPION)[0]


def of_trial(result: Result, trial: Trial) -> str:
    fate = "Validation rejected it" if trial.validation else "It diverged"
    return f"{_subject(result)} with {_as_text(label(trial.values))}. {fate}, so it has no test score."


def of_model(experiment: str, champion: Result) -> str:
    return f"Chosen on validation. {of_result(experiment, champion)}\n\n{_loading(experiment)}"


def of_version(result: Result) -> str:
    """It omits the score, which can change while the weights stay."""
    return f"{_subject(result)}. Its source run has the scores."


def of_experiment(name: str, results: ExperimentResults, champion: Result | None) -> str:
    forecast = read_json(results.paths.forecast) if results.paths.forecast.exists() else {}
    advice = forecast.get("recommendation") or {}
    action, _, settings = (advice or forecast).get("next_step", "").partition("\n")
    step = f"Next step, for {advice['experiment']}" if advice else "Next step"
    sentences = [forecast.get("summary", ""), *forecast.get("remarks", []), advice.get("summary", "")]
    sentences += [action and f"{step}: {action}"]
    parts = [*map(_as_text, sentences), indent(settings, "    ")]  # An indented block is shown as code.
    if champion:
        model = f"with {_amount(champion)}" if champion.point else "untouched, since no point beats it on validation"
        parts += [f"Champion: {_score(champion)} {model}. {_loading(name)}"]
    return "\n\n".join(filter(None, parts))


def of_curve(name: str, results: ExperimentResults, champion: Result | None) -> str:
    metric = results.settings.metric
    shown = [*filter(None, [results.baseline]), *results.points[-_ROWS_SHOWN:]]
    table = [f"| Training data | Seed | Test {wording.metric_name(metric)} | 95% interval |", "|---|---|---|---|"]
    for each in shown:
        amount, seed = (_amount(each), each.point.seed) if each.point else ("none", "")
        table.append(f"| {amount} | {seed} | {wording.score(each.metrics[metric], metric)} | {_interval(each)} |")
    explanation = (
        f"`curve_{metric}` is that score, averaged over seeds; its step is the number of training examples. "
        "The report is under Artifacts, and each point is a child run."
    )
    return "\n\n".join(filter(None, [of_experiment(name, results, champion), "\n".join(table), explanation]))


def headline(champion: Result) -> str:
    examples = wording.counted(champion.metrics["train_examples"], "example")
    return f"{_score(champion)} with {examples}" if champion.point else f"{_score(champion)} untouched"


def _subject(result: Result) -> str:
    if "commonest_class" in result.scored:
        return "Always the commonest class"
    return f"Trained on {_amount(result)}" if result.point else "The pretrained model, untouched"


def _rate_search(result: Result) -> str:
    if not (search := result.search):
        return ""
    rates = sorted({pilot.values["learning_rate"] for pilot in result.trials if pilot.pilot_rows})
    tried, rows = wording.listed([f"{rate:.2g}" for rate in rates]), wording.counted(search.pilot_rows, "example")
    text = f" Its learning rate is {search.learning_rate:.2g}. Pilots on {rows} tried {tried}, and the search"
    if not search.edge:
        return f"{text} was wide enough."
    beyond = "lower" if search.edge == "lowest" else "higher"
    return f"{text} ended at its {search.edge} rate, so a {beyond} one may be better."


def _loading(experiment: str) -> str:
    return (
        "To load it, in the project's folder or with `MLFLOW_TRACKING_URI` set:\n\n```python\nimport mlflow\n\n"
        f"model = mlflow.pyfunc.load_model('models:/{experiment}@champion')\n```"
    )


def _amount(result: Result) -> str:
    sample = result.run.get("sample", {})
    examples = wording.counted(result.metrics["train_examples"], "example")
    if "hours" in sample:
        return f"{examples} ({wording.duration(3600 * sample['hours'])})"
    return f"{examples} ({wording.counted(sample['tokens'], 'token')})" if "tokens" in sample else examples


def _score(result: Result) -> str:
    metric = result.scored["metric"]
    return f"{wording.metric_name(metric)} {wording.score(result.metrics[metric], metric)}"


def _interval(result: Result) -> str:
    metric = result.scored["metric"]
    return wording.span(result.metrics[f"{metric}_low"], result.metrics[f"{metric}_high"], metric)


def _as_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#!&~])", r"\\\1", text)
