"""`make bench`: snaketune beside the Hugging Face Trainer, into results/bench.csv.

It uses the real corpora in SNAKETUNE_CORPORA, or without that variable generated data and random weights.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import torch

from benchmarks.speed import corpora, races
from benchmarks.speed.study import whole_study
from snaketune import SNAKEFILE
from snaketune.config.load import load_study
from snaketune.launch.budget import real_cores
from snaketune.pipeline.paths import RESULTS, ExperimentPaths

CASES = {
    "whisper": (races.training, "whisper"),
    "masked_lm": (races.training, "masked_lm"),
    "ctc": (races.training, "ctc"),
    "causal_lm": (races.training, "causal_lm"),
    "time_to_perplexity": (races.time_to_perplexity, "time_to_perplexity"),
    "whisper_scoring": (races.scoring, "whisper"),
}
STUDY = "study"


def measure(cases: list[str], settings: dict[str, corpora.Settings], rules: races.Rules, table: Path) -> None:
    """Works in the current directory. The table is written anew after each case."""
    Path("config.yaml").write_text(json.dumps({"experiments": settings}))
    experiments = load_study([Path("config.yaml")], {}).experiments
    paths = [ExperimentPaths(name) for name in {CASES[case][1] for case in cases if case in CASES}]
    samples = [str(path.point(experiments[path.name].points[0]).sample_rows) for path in paths]
    command = [sys.executable, "-m", "snakemake", *samples, "--snakefile", SNAKEFILE, "--quiet", "all"]
    if samples:
        subprocess.run([*command, "--cores", str(real_cores())], check=True)
    rows: list[races.Row] = []
    for case in cases:
        print(case, flush=True)
        if case == STUDY:
            rows.append(whole_study())
            print("study: {seconds} s, {working_share:.0%} of it in steps and scoring".format(**rows[-1]), flush=True)
        else:
            race, name = CASES[case]
            for row in race(name, experiments[name], rules):
                print(f"{row['case']}: {row['ratio']} times as fast as {row['versus']}", flush=True)
                rows.append(row)
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            writer.writerows(rows)


def main() -> None:
    on_cuda = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=[*CASES, STUDY], default=[*CASES, STUDY])
    parser.add_argument("--rounds", type=int, default=5 if on_cuda else 3)
    # On a CPU each compilation takes minutes, so it is tried where shapes are fixed and it gains most.
    compiled = list(CASES) if on_cuda else ["causal_lm"]
    parser.add_argument("--compile", nargs="*", choices=CASES, default=compiled, help="where to try torch_compile")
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
    rules = races.Rules(
        arguments.rounds,
        20 if on_cuda else 1,
        on_cuda,
        arguments.compile,
        4 * on_cuda,
        ("int8", "float32") if real else (),
    )
    with chdir(folder):
        measure(arguments.cases, settings, rules, table)


if __name__ == "__main__":
    main()
