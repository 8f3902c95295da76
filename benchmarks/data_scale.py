"""How the data stages scale, measured through the real `snakemake` command on generated data.

    python benchmarks/data_scale.py ids-1m ids-10m manifest mp3 plan

ids-1m, ids-10m  parquet rows of 60 ids, timed up to the first training step
manifest         1,000 clips of a manifest with a million rows, timed up to sample.csv
mp3              the `encode` rule alone on 48 kHz MP3s, against their duration
plan             a dry run of a sweep of 500 points

Linux only, for /proc. The speech cases use openai/whisper-tiny, so run one once to have it downloaded.
"""

import argparse
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

SNAKEFILE = Path(__file__).resolve().parents[1] / "Snakefile"
RESULTS = "results/bench"
TINY_GPT2 = {"architecture": "gpt2", "config": {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 64}}
IDS_A_ROW = 60
CLIP_SECONDS = 5
Figures = dict[str, Any]


def ids_case(folder: Path, rows: int) -> Figures:
    random = np.random.default_rng(0)
    with pq.ParquetWriter(folder / "games.parquet", pa.schema({"input_ids": pa.list_(pa.int32())})) as writer:
        for start in range(0, rows, 500_000):
            count = min(500_000, rows - start)
            values = random.integers(0, 64, count * IDS_A_ROW, dtype=np.int32)
            offsets = np.arange(count + 1, dtype=np.int32) * IDS_A_ROW
            writer.write_table(pa.table({"input_ids": pa.ListArray.from_arrays(offsets, values)}))
    train = {"steps": 1, "learning_rate": 1e-3}  # With a rate, no pilot comes before the first step.
    configure(folder, task="causal_lm", data={"source": "games.parquet"}, model=TINY_GPT2, train=train)
    point = f"{RESULTS}/size_all/percent_100/seed_0"

    def has_trained_a_step() -> bool:
        return any(path.stat().st_size for path in folder.glob(f"{point}/work/*/history.jsonl"))

    return {"rows": rows, **run(folder, [f"{point}/metrics.json"], has_trained_a_step)}


def manifest_case(folder: Path, rows: int) -> Figures:
    # Every row has a file of its own name. They are links to few enough clips to fit on a disk, and to so
    # many that few of the 4,500 which are decoded are duplicates.
    clips = write_clips(folder / "originals", min(rows, 20_000), "flac", 16_000)
    with (folder / "manifest.csv").open("w") as manifest:
        manifest.write("path,sentence,speaker\n")
        for row in range(rows):
            name = f"clips/{row // 1000}/{row}.flac"
            if row % 1000 == 0:
                (folder / name).parent.mkdir(parents=True)
            os.link(clips[row % len(clips)], folder / name)
            manifest.write(f"{name},This is sentence number {row}.,speaker{row // 50}\n")
    configure_speech(folder, dataset_size=1000)
    return {"rows": rows, **run(folder, [f"{RESULTS}/size_1000/percent_100/seed_0/sample.csv"])}


def mp3_case(folder: Path, rows: int) -> Figures:
    clips = write_clips(folder / "clips", rows, "mp3", 48_000)
    lines = (f"clips/{clip.name},This is sentence number {row}.\n" for row, clip in enumerate(clips))
    (folder / "manifest.csv").write_text("path,sentence\n" + "".join(lines))
    configure_speech(folder, validation_size=1, test_size=1)
    target = f"{RESULTS}/size_all/percent_100/seed_0/sample.csv"
    figures = run(folder, [target], timed="encode size_all")
    seconds = figures["timed_seconds"]
    return {"rows": rows, "times_real_time": round((rows - 2) * CLIP_SECONDS / seconds), **figures}


def plan_case(folder: Path, points: int) -> Figures:
    sweep = {"percent_sample": [f"{percent}%" for percent in range(10, 101, 10)], "seed": list(range(points // 10))}
    configure(folder, task="causal_lm", data={"source": "demo:othello"}, model=TINY_GPT2, **sweep)
    return {"points": points, **run(folder, ["--dry-run"])}


def write_clips(folder: Path, count: int, suffix: str, rate: int) -> list[Path]:
    """A tone in noise, so that no two are alike and the codec has work to do."""
    folder.mkdir()
    random = np.random.default_rng(0)
    seconds = np.arange(CLIP_SECONDS * rate, dtype=np.float32) / rate
    noise = 0.02 * random.standard_normal(len(seconds), dtype=np.float32)
    paths = [folder / f"{number}.{suffix}" for number in range(count)]
    for path in paths:
        soundfile.write(path, 0.3 * np.sin(random.uniform(600, 3000) * seconds) + noise, rate)
    return paths


def configure(folder: Path, **experiment: Any) -> None:
    (folder / "config.json").write_text(json.dumps({"experiments": {"bench": experiment}}))


def configure_speech(folder: Path, dataset_size: int | str = "all", **data: Any) -> None:
    data |= {"source": "manifest.csv", "language": "en"}
    model = {"pretrained": "openai/whisper-tiny"}
    configure(folder, task="speech_seq2seq", data=data, model=model, dataset_size=dataset_size)


def run(folder: Path, targets: list[str], is_done: Callable[[], bool] = lambda: False, timed: str = "") -> Figures:
    """Seconds until Snakemake ends or `is_done`, and the time and peak own memory of each process."""
    command = [sys.executable, "-m", "snakemake", *targets, "--snakefile", SNAKEFILE, "--directory", folder]
    command += ["--configfile", folder / "config.json", "--cores", "2", "--resources", "gpu=1"]
    peaks: dict[str, int] = {}
    spans: dict[str, tuple[float, float]] = {}
    start = time.monotonic()
    with (folder / "snakemake.log").open("w") as log:
        snakemake = psutil.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            while snakemake.poll() is None and not is_done():
                for name, kilobytes in own_memory(snakemake):
                    peaks[name] = max(peaks.get(name, 0), kilobytes)
                    spans[name] = (spans.get(name, [time.monotonic()])[0], time.monotonic())
                time.sleep(0.1)
            seconds, code = time.monotonic() - start, snakemake.poll()
        finally:
            if snakemake.poll() is None:
                os.killpg(snakemake.pid, signal.SIGKILL)
                snakemake.wait()
    if code:
        sys.exit((folder / "snakemake.log").read_text()[-3000:])
    processes = {
        name: {"seconds": round(last - first, 1), "peak_mb": peaks[name] // 1024}
        for name, (first, last) in spans.items()
    }
    figures = {"seconds": round(seconds, 1), "peak_mb": max(peaks.values()) // 1024, "processes": processes}
    return figures | ({"timed_seconds": processes[timed]["seconds"]} if timed else {})


def own_memory(root: psutil.Process) -> list[tuple[str, int]]:
    """Anonymous resident kilobytes of each process, which leaves out mapped files."""
    found = []
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error, OSError):
                memory = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                command = " ".join(process.cmdline())
                step = re.search(r"snaketune\.(?:steps\.main )?([\w.]+)", command)
                part = re.search(r"--output .*/encode_(\w+)\.json", command)
                name = " ".join(match[1] for match in (step, part) if match) or "snakemake"
                found.append((name, int(memory[1]) if memory else 0))
    return found


CASES: dict[str, tuple[Callable[[Path, int], Figures], int]] = {
    "ids-1m": (ids_case, 1_000_000),
    "ids-10m": (ids_case, 10_000_000),
    "manifest": (manifest_case, 1_000_000),
    "mp3": (mp3_case, 2_000),
    "plan": (plan_case, 500),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--rows", type=int, help="another number of rows, for a quick trial")
    parser.add_argument("--scratch", type=Path, help="where to generate the data; up to 8 GB")
    arguments = parser.parse_args()
    for name in arguments.cases:
        case, rows = CASES[name]
        folder = Path(tempfile.mkdtemp(dir=arguments.scratch)).resolve()
        try:
            print(json.dumps({"case": name, **case(folder, arguments.rows or rows)}), flush=True)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
