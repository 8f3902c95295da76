"""results/worth.csv: how many times as many rows the reference needs for each other experiment's score."""

import csv

from snaketune.report.analysis.worth import Worth
from snaketune.utils.files import atomically
from snaketune.workflow import paths


def write_worth(found: list[Worth]) -> None:
    with atomically(paths.WORTH) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["experiment", "against", "train_examples", "multiple", "low", "high"])
        writer.writerows(
            [each.curve.name, each.against.name, each.examples, *(f"{number:.4g}" for number in each.multiple)]
            for each in found
            if each.examples
        )
