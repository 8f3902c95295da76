"""What a module of `steps/` says of its stage. Its inputs and outputs stand in its rule."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from snaketune.workflow.params import Params

if TYPE_CHECKING:
    from snaketune.workflow.job import Job


@dataclass(frozen=True)
class Step:
    run: str
    """`module:function`, which is given the params. It is a name because planning must not import its libraries."""
    params: Callable[["Job"], Params]
    """Gives the settings that the step reads. It is told nothing else, and runs again when they change."""
    applies: Callable[["Job"], bool] = lambda _: True
    """Tells whether the config has the settings without which there are no params."""
    version: int | Callable[["Job"], int] = 1
    """Raise it when a change of code alters the results. A function raises it for the cases concerned alone."""
    extras: Callable[["Job"], Iterable[Path]] = lambda _: []
    """Gives the files that it may write besides its rule's outputs."""
    changed_source: Callable[["Job", Path], str | None] | None = None
    """A step that reads the user's files tells which of them is no longer as this record has it."""
    before_removal: Callable[["Job"], None] = lambda _: None
    """Is shown the earlier outputs before they go."""
    check_settings: Callable[["Job"], None] = lambda _: None
    """May refuse settings that the step does not read, before it runs."""
    check_outputs: Callable[["Job"], None] = lambda _: None
    """May refuse the new outputs, also where they come from the cache."""
    still_holds: Callable[["Job"], bool] = lambda _: True
    """Tells whether what it did outside of `results/` is still there."""
    cached: bool = False
    """Jobs with equal params and inputs share their outputs. Steps that run a model keep finer keys themselves."""
    runs_model: bool = False
    """`run` is also given a `Runtime`."""
    is_forked: bool = False
    """A local run forks it from a process that has imported its module. It must then not need the Hub."""
    is_public: bool = False
    """Users read its files, so a run that stops short removes those that it has outdated."""
    names_experiment: bool = False
    """Its files hold the experiment's name, and are published again under a new one."""


def step_of(stage: str) -> Step:
    return import_module(f"snaketune.steps.{stage}").STEP
