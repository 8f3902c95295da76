"""Warnings about data or a model that may be wrong, but cannot be proved so.

Any stage may leave its doubts in its output folder. `audit` gathers them for the report and the terminal,
which add those of the baseline, since that is scored later.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

FILE = "warnings.json"
"""Absent when there are none. It is part of no digest, so a new check retrains nothing."""
MAX_EXAMPLES = 3
_EXAMPLE_WIDTH = 160


@dataclass
class Doubt:
    message: str
    """What was seen and why it matters, in whole sentences."""
    examples: list[str] = field(default_factory=list)
    """Rows that show it, usually as `id: text`. Only the first few are kept, each on one short line."""
    setting: str | None = None
    """The line of config that would settle it, such as `data.columns: {text: sentence}`."""

    def __post_init__(self) -> None:
        self.examples = [_one_short_line(example) for example in self.examples[:MAX_EXAMPLES]]

    def for_terminal(self, experiment: str) -> str:
        lines = [f"Warning for {experiment}: {self.message}", *(f"    {example}" for example in self.examples)]
        return "\n".join([*lines, f"  In the config: {self.setting}"] if self.setting else lines)


def _one_short_line(text: str) -> str:
    """Control characters are shown as escapes, since a terminal would obey them."""
    line = " ".join(text.split())
    line = line if len(line) <= _EXAMPLE_WIDTH else f"{line[: _EXAMPLE_WIDTH - 1]}…"
    return "".join(repr(letter)[1:-1] if letter < " " or "\x7f" <= letter <= "\x9f" else letter for letter in line)


def write_doubts(folder: Path, doubts: Iterable[Doubt]) -> None:
    """For a folder that is still being built, and appears whole or not at all."""
    if records := [asdict(doubt) for doubt in doubts]:
        (folder / FILE).write_text(json.dumps({"format": 1, "warnings": records}, indent=2), encoding="utf-8")


def read_doubts(path: Path) -> list[Doubt]:
    """From a stage's `warnings.json` or from `audit.json`. Either may be absent."""
    if not path.exists():
        return []
    return [Doubt(**record) for record in json.loads(path.read_text(encoding="utf-8")).get("warnings", [])]


def gathered_doubts(audit: Path, baseline: Path) -> list[Doubt]:
    return read_doubts(audit) + read_doubts(baseline / FILE)
