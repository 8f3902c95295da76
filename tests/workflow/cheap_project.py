"""A project on the stand-ins, and the rule: its public files are those of a fresh run, and no training is repeated."""

import copy
import csv
import json
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path

import yaml

from snaketune.config.load import load_study, merged
from snaketune.config.train import PerformanceSettings
from snaketune.workflow.execution import perform
from snaketune.workflow.graph import Graph
from snaketune.workflow.paths import point_folder_of
from tests.data.builders import tone, write_audio
from tests.workflow.stand_ins import forked, run_snaketune, snakemake_run

POINT = "size_all/percent_100/seed_0"
SETTINGS = {
    "task": "causal_lm",
    "data": {"source": "corpus.txt", "validation_size": 3, "test_size": 3, "skip_checks": ["moved_rows"]},
    "model": {"pretrained": "checkpoint"},
    "train": {"epochs": 3, "learning_rate": 5e-5},
    "device": "cpu",
}
_OF_EXPERIMENTS = [
    "tokenizer/[!.]*",
    "data/audit.json",
    "data/rejected.csv",
    "data/splits.csv",
    "baseline/metrics.json",
]
_OF_POINTS = ["sample.csv", "model/[!.]*", "model/adapter/*", "run.json", "history.jsonl", "metrics.json"]
PLANTED_NAMES = ["NOTES.txt", "adapter_config.json", "mine.safetensors", ".git/HEAD"]
_WORDS = ["ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "oak", "pine", "yew"]


def sentence(number):
    return " ".join(_WORDS[int(digit)] for digit in f"{number * 7919 % 100_000:05}"[: 3 + number % 3]) + "\n"


class CheapProject:
    settings, metric = SETTINGS, "perplexity"

    def __init__(self, root, **experiments):
        self.root = Path(root)
        (self.root / "checkpoint").mkdir(parents=True)
        (self.root / "checkpoint/config.json").write_text("{}")
        (self.root / "checkpoint/model.safetensors").write_text("pretrained")
        self.write_corpus()
        self.left_by_user = set()
        """What files held after the user had edited them."""
        self.experiments = {name: merged(copy.deepcopy(self.settings), own) for name, own in experiments.items()}
        self.save()

    @property
    def corpus(self):
        return self.root / self.settings["data"]["source"]

    def write_corpus(self):
        self.corpus.write_text("".join(map(self.row, range(1, 25))))

    def row(self, number):
        return sentence(number)

    def save(self):
        (self.root / "config.yaml").write_text(yaml.safe_dump({"experiments": self.experiments}))

    def edit(self, name, **sections):
        self.experiments[name] = merged(self.experiments[name], sections)
        self.save()

    def grow_corpus(self):
        lines = self.corpus.read_text()
        self.corpus.write_text(lines + "".join(self.row(lines.count("\n") + more) for more in range(1, 7)))

    def rename(self, old, new, with_folder=True):
        text = yaml.safe_dump(self.experiments).replace(f"results/{old}/", f"results/{new}/")
        self.experiments = {new if name == old else name: own for name, own in yaml.safe_load(text).items()}
        self.save()
        if with_folder and (self.root / "results" / old).exists():
            (self.root / "results" / old).rename(self.root / "results" / new)

    def move_to_a_copy(self, with_dot_files=True):
        """As `cp -r` makes it: new times, and no file shared."""
        target = Path(tempfile.mkdtemp(dir=self.root.parent))
        ignore = None if with_dot_files else shutil.ignore_patterns(".*")
        shutil.copytree(self.root, target, True, ignore, shutil.copy, dirs_exist_ok=True)
        shutil.rmtree(self.root)
        self.root = target

    def snakemake(self, *arguments, status=0, **how):
        self.status, self.output = forked(self.root, snakemake_run(*arguments), **how)
        assert status in (None, self.status), self.output
        self.trained = re.findall(r"^TRAINED (\w+)", self.output, re.MULTILINE)
        self.scored = re.findall(r"^SCORED (.*)", self.output, re.MULTILINE)
        self.ran = re.findall(r"^RAN (\w+)", self.output, re.MULTILINE)
        return self

    def snaketune(self, *arguments, status=0):
        code, output = forked(self.root, partial(run_snaketune, *arguments))
        assert status in (None, code) and "Traceback" not in output, output
        return output

    def summary(self):
        file = self.root / "results/summary.csv"
        is_ours = file.exists() and file.read_bytes() not in self.left_by_user
        return list(csv.DictReader(file.read_text().splitlines())) if is_ours else []

    def check(self, whole=True, only_summary=False, **overrides):
        """The selected experiments' files, and every row of the summary, against a run that reuses nothing."""
        with tempfile.TemporaryDirectory(dir=self.root.parent) as scratch:
            fresh = Path(scratch)
            made = shutil.ignore_patterns("results", ".*", "mlflow.db*", "mlruns")
            shutil.copytree(self.root, fresh, ignore=made, dirs_exist_ok=True)
            study = load_study([fresh / "config.yaml"], overrides)
            places = {name: set(self._places(name)) for name in study.experiments}
            status, output = forked(fresh, partial(_make_afresh, study, places))
            assert status == 0, output
            for name, experiment in {} if only_summary else study.selected.items():
                asked = [point_folder_of(point) for point in experiment.points]
                ours, expected = _public_files(self.root, name, places[name]), _public_files(fresh, name, places[name])
                # An edit stays until a run has reason to replace it, and one of the model card even then.
                may_stay = {file for file in ours if not whole or file.endswith("README.md")}
                may_stay |= {file for file in ours if file.startswith("size_") and not file.startswith(tuple(asked))}
                edited = {
                    file for file in may_stay if (self.root / "results" / name / file).read_bytes() in self.left_by_user
                }
                ours = {file: content for file, content in ours.items() if file not in edited}
                assert not (stale := [file for file in ours if ours[file] != expected.get(file)]), (name, stale)
                if whole:
                    assert _public_files(fresh, name, asked).keys() <= ours.keys() | edited
                    assert {(name, place) for place in (*asked, "baseline")} <= set(map(_place_of_row, self.summary()))
                    assert (self.root / "results" / name / "curve.svg").exists()
            for row in self.summary():
                metrics = json.loads(fresh.joinpath("results", *_place_of_row(row), "metrics.json").read_text())
                assert float(row["value"]) == metrics[self.metric], row

    def _places(self, name):
        folder = self.root / "results" / name
        return [point.relative_to(folder).as_posix() for point in folder.glob("size_*/*/*")]


class CheapSpeechProject(CheapProject):
    settings = merged(SETTINGS, {"task": "speech_ctc", "data": {"source": "corpus.csv", "language": "en"}})
    metric = "wer"

    def write_corpus(self):
        self.corpus.write_text("path,sentence\n" + "".join(map(self.row, range(1, 25))))

    def row(self, number):
        if not (self.root / f"clips/{number}.wav").exists():
            self.record(number, 200 + 10 * number)
        return f"clips/{number}.wav,{sentence(number)}"

    def record(self, number, hertz):
        write_audio(self.root / f"clips/{number}.wav", tone(hertz, seconds=1.2))


def _place_of_row(row):
    percent = round(100 * float(row["percent_sample"]))
    return row[
        "experiment"
    ], f"size_{row['dataset_size']}/percent_{percent}/seed_{row['seed']}" if percent else "baseline"


def _make_afresh(study, places):
    graph = Graph(study.widened(), study.selected)
    wanted = [graph.job("audit", name) for name in study.selected]
    for name in study.experiments:
        wanted += [*graph.at_points("evaluate", name), *(graph.job("evaluate", name, at) for at in places[name])]
    for job in graph.upstream(*wanted):
        perform(job, forced=True)
        graph.forget()


def _public_files(root, name, places):
    folder = root / "results" / name
    patterns = [*_OF_EXPERIMENTS, *(f"{place}/{pattern}" for place in places for pattern in _OF_POINTS)]
    files = {
        file.relative_to(folder).as_posix(): file.read_text(errors="replace")
        for pattern in patterns
        for file in folder.glob(pattern)
        if file.is_file() and file.name not in PLANTED_NAMES
    }
    for file in [file for file, text in files.items() if file.endswith("run.json") and text.endswith("\n}\n")]:
        run = json.loads(files[file])
        for key in PerformanceSettings.model_fields:  # It says how the training ran, which an edit does not change.
            del run["settings"]["train"][key]
        # The sweep is the one of the run that published the point.
        files[file] = run | {"settings": {key: run["settings"][key] for key in ("data", "model", "tokenizer", "train")}}
    return files
