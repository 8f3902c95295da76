"""What the checks find in data or a model: warnings, and problems, which stop the run.

Any stage may leave its warnings in its output folder. `audit` gathers them for the report and the terminal,
which add those of the baseline, since that is scored later.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json

FILE = "warnings.json"
"""It is absent when there are none. It is part of no digest, so a new check retrains nothing."""
MAX_EXAMPLES = 3
_EXAMPLE_WIDTH = 160


@dataclass
class DataWarning:
    """What the user may want to know about a number that is right."""

    message: str
    """What was seen and why it matters, in whole sentences."""
    examples: list[str] = field(default_factory=list)
    """Rows that show it, usually as `id: text`. Only the first few are kept, each on one short line."""
    setting: str | None = None
    """The line of config that would settle it, such as `data.columns: {text: sentence}`."""

    def __post_init__(self) -> None:
        self.examples = [_one_short_line(example) for example in self.examples[:MAX_EXAMPLES]]

    def for_terminal(self, experiment: str) -> str:
        return f"Warning for {experiment}: {self}"

    def __str__(self) -> str:
        lines = [self.message, *(f"    {example}" for example in self.examples)]
        return "\n".join([*lines, f"  In the config: {self.setting}"] if self.setting else lines)


class DataProblem(DataWarning):
    """A reason to think that a number would be wrong."""


class ProblemsFound(UserError):
    def __init__(self, problems: Sequence[DataWarning]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems

    def __reduce__(self) -> tuple:
        return type(self), (self.problems,)


def run_checks(
    checks: Iterable[tuple[str, Callable[[], Iterable[DataWarning]]]], skipped: Sequence[str]
) -> list[DataWarning]:
    """Stops with all problems at once, or returns the warnings. Each says how to skip the check of its name."""
    found = []
    for name, check in checks:
        skip = f"data.skip_checks: [{', '.join([*skipped, name])}]"
        for finding in () if name in skipped else check():
            way_past = f"set {skip}" if finding.setting else "skip this check"
            message = f"{finding.message} If it is right as it is, {way_past}."
            found.append(replace(finding, message=message, setting=finding.setting or skip))
    if problems := [finding for finding in found if isinstance(finding, DataProblem)]:
        raise ProblemsFound(problems)
    return found


def _one_short_line(text: str) -> str:
    """Control characters are shown as escapes, since a terminal would obey them."""
    line = " ".join(text.split())
    line = line if len(line) <= _EXAMPLE_WIDTH else f"{line[: _EXAMPLE_WIDTH - 1]}…"
    return "".join(repr(letter)[1:-1] if letter < " " or "\x7f" <= letter <= "\x9f" else letter for letter in line)


def write_warnings(folder: Path, warnings: Iterable[DataWarning]) -> None:
    """Writes into a folder that is still being built, and appears whole or not at all."""
    if records := [asdict(warning) for warning in warnings]:
        (folder / FILE).write_text(json.dumps({"format": 1, "warnings": records}, indent=2), encoding="utf-8")


def read_warnings(path: Path) -> list[DataWarning]:
    """Reads a stage's `warnings.json`, or `audit.json`. Either may be absent."""
    if not path.exists():
        return []
    return [DataWarning(**record) for record in read_json(path).get("warnings", [])]


def gathered_warnings(audit: Path, baseline: Path) -> list[DataWarning]:
    return read_warnings(audit) + read_warnings(baseline / FILE)
