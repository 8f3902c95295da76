"""The inputs and outputs that stand in `rules/`. They are the graph's edges, in a run and outside of one."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from snaketune import SNAKEFILE

if TYPE_CHECKING:
    from snaketune.workflow.job import Job

ONLY_RULES = "snaketune_only_rules"
"""With this key in its config, the Snakefile declares its rules and plans nothing."""


@dataclass(frozen=True)
class Rule:
    name: str
    inputs: Sequence[str | Callable[["Job"], Iterable["Job"]]]
    """Receipts, as paths within `results/` that may have wildcards, and functions that give further jobs."""
    outputs: Sequence[str]
    receipt: str

    @property
    def stage(self) -> str:
        return re.sub(r"(_{part})?\.json", "", Path(self.receipt).name)

    @property
    def is_at_baseline(self) -> bool:
        return "/baseline/" in self.receipt

    @property
    def is_at_points(self) -> bool:
        return "{seed}" in self.receipt


_declared: dict[tuple[str, bool], Rule] = {}


def declare(rules: Iterable[Rule]) -> None:
    _declared.update({(rule.stage, rule.is_at_baseline): rule for rule in rules})


def declared_rules() -> dict[tuple[str, bool], Rule]:
    """Gives them by their stage and whether they are the baseline's. Outside of a run, Snakemake reads them now."""
    if not _declared:
        from snakemake.api import SnakemakeApi
        from snakemake.settings.types import ConfigSettings, OutputSettings, ResourceSettings, StorageSettings

        with redirect_stdout(None), SnakemakeApi(OutputSettings(enable_file_logging=False)) as api:
            config = ConfigSettings(config={ONLY_RULES: True})
            storage = StorageSettings(shared_fs_usage=frozenset())  # Or it would write into the home folder.
            api.workflow(ResourceSettings(), config, storage, snakefile=SNAKEFILE).list_rules()
    return _declared
