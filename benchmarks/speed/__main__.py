"""`make bench`: snaketune beside the Hugging Face Trainer, into results/bench.csv.

It uses the real corpora in SNAKETUNE_CORPORA, or without that variable generated data and random weights.
"""

import argparse
import csv
import json
import os
from contextlib import chdir
from pathlib import Path

import torch

from benchmarks.speed import corpora, races
from benchmarks.speed.curve import curve
from benchmarks.studies import make
from snaketune.config.load import load_study
from snaketune.workflow.paths import RESULTS, ExperimentPaths

RACES = {
    "whisper": (races.training, "whisper"),
    "masked_lm": (races.training, "masked_lm"),
    "ctc": (races.training, "ctc"),
    "causal_lm": (races.training, "causal_lm"),
    "whisper_scoring": (races.scoring, "whisper"),
}
CURVE = "curve"


def measure(
    cases: list[str], settings: dict[str, corpora.Settings], rules: races.Rules, table: Path, together: bool = False
) -> None:
    """Works in the current directory. The table is written anew after each case."""
    Path("config.yaml").write_text(json.dumps({"experiments": settings}))
    experiments = load_study([Path("config.yaml")], {}).experiments
    names = {RACES[case][1] if case in RACES else case for case in cases}
    make(ExperimentPaths(name).point(point).sample_rows for name in names for point in experiments[name].points)

    def lined_up(case: str) -> races.Race:
        race, name = RACES[case]
        return race(name, experiments[name], rules)

    ready = {case: lined_up(case) for case in cases if together and case in RACES}
    for race in ready.values():
        race.wait_until_ready()
    rows: list[races.Row] = []
    for case in cases:
        print(case, flush=True)
        new = (
            [curve(case, experiments[case])] if case == CURVE else (ready.get(case) or lined_up(case)).run(rules.rounds)
        )
        for row in new:
            print(f"{row['case']}: {row['ratio']} times as fast as {row['versus']}", flush=True)
        rows += new
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            writer.writerows(rows)


def main() -> None:
    on_cuda = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=[*RACES, CURVE], default=[*RACES, CURVE])
    parser.add_argument("--rounds", type=int, default=5 if on_cuda else 3)
    # On a CPU each compilation takes minutes, so it is tried where shapes are fixed and it gains most.
    compiled = list(RACES) if on_cuda else ["causal_lm"]
    parser.add_argument("--compile", nargs="*", choices=RACES, default=compiled, help="where to try torch_compile")
    parser.add_argument("--together", action="store_true", help="warm all cases up at once: sooner, in more memory")
    arguments = parser.parse_args()
    # With a second GPU in sight, the Trainer would use DataParallel.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    os.environ["USE_HUB_KERNELS"] = "NO"  # On a GPU, the Trainer's side would need the network for them.
    # The fork server starts after the change of directory, and would not find the modules that it preloads.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path.cwd()), os.environ.get("PYTHONPATH")]))
    real = os.environ.get("SNAKETUNE_CORPORA")
    folder, table = (RESULTS / ".bench" / ("real" if real else "generated")).resolve(), RESULTS.resolve() / "bench.csv"
    folder.mkdir(parents=True, exist_ok=True)
    settings = corpora.real(Path(real).resolve()) if real else corpora.generated(folder)
    rules = races.Rules(arguments.rounds, on_cuda, arguments.compile, ("int8", "float32") if real else ())
    with chdir(folder):
        measure(arguments.cases, settings, rules, table, arguments.together)


if __name__ == "__main__":
    main()
