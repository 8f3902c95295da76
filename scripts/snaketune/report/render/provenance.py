"""Where a page's results come from: the corpus, the settings and the date."""

from datetime import UTC, datetime

import yaml

from snaketune.config.data import all_sources
from snaketune.demo import SYNTHETIC
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.flaws import flaw_name
from snaketune.report.analysis.search_range import as_written
from snaketune.report.render.model_card import model_labelled
from snaketune.utils import wording


def last_scored(curves: list[Curve]) -> str:
    """It is not today's date, so that the same results give the same page."""
    times = [model.result.paths.scored.stat().st_mtime for curve in curves for model in curve.scored]
    return datetime.fromtimestamp(max(times), UTC).date().isoformat() if times else ""


def is_synthetic(curve: Curve) -> bool:
    return any(source.path in SYNTHETIC for _, source in all_sources(curve.settings.data.source, {}))


def corpus(curve: Curve) -> str:
    splits = [(name, sources) for name, sources in curve.settings.data.source if sources]
    return "; ".join(
        f"{name}: " * (name != "whole") + wording.listed([source.path for source in sources])
        for name, sources in splits
    )


def training(curve: Curve) -> str:
    train = curve.settings.train
    if listed := curve.settings.listed:
        return f"At each point, the trial of {wording.listed(list(listed))} that was best on validation"
    if train.epochs == "auto":
        length = "until validation stops improving"
    else:
        length = (
            wording.counted(train.steps, "step")
            if train.steps
            else f"{train.epochs:g} epoch" + "s" * (train.epochs != 1)
        )
    adapters = f", LoRA of rank {train.lora.rank}" if train.lora else ""
    is_searched = any(model.result.search for model in curve.models)
    rate = "that a search found for each point" if is_searched else f"of {as_written(train.learning_rate)}"
    return f"{length}, batches of {train.batch_size:,}, {train.optimizer} at a rate {rate}{adapters}"


def model_labels(curve: Curve) -> str:
    largest = curve.models[-1].result
    start = "" if curve.settings.named_teacher else "Each point has labels of its own. Of the largest: "
    return f"{start}{model_labelled(largest.run)} They are not on the curve's axis, nor in validation or a test set."


def model_name(curve: Curve) -> str:
    return curve.settings.model.pretrained or f"new {curve.settings.model.architecture}"


def caption(curves: list[Curve]) -> str:
    """Gives what a figure must say of itself once it has left the page. The curves share their test set."""
    models = dict.fromkeys(wording.shortened(model_name(curve), 80) for curve in curves)
    facts = [", ".join(models), wording.counted(curves[0].test_facts["test_examples"], f"test {curves[0].noun}")]
    facts += ["synthetic data"] * any(map(is_synthetic, curves))
    facts += ["with model-labelled rows"] * all(curve.settings.train.pseudo_labels is not None for curve in curves)
    return " · ".join(filter(None, [*facts, "" if curves[1:] else flaw_name(curves[0])]))


def settings_as_yaml(curve: Curve) -> str:
    """Gives the config's settings and the task's defaults. The lock file has every other default too."""
    settings = curve.settings.model_dump(mode="json", exclude_unset=True)
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
