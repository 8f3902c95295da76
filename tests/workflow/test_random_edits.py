"""Seeded sequences of all that a user may do to a project between runs, each run checked against a fresh one."""

import copy
import random
import re

import pytest

from snaketune.utils.files import remove
from tests.workflow.cheap_project import PLANTED_NAMES, POINT, CheapProject, CheapSpeechProject
from tests.workflow.stand_ins import DIVERGING_RATE, KILLED

QUICK, ALL = 4, 200
ROUNDS = 3
EDITS = [
    *({"train": {"learning_rate": rate}} for rate in (5e-5, 0.01)),
    *({"data": {"seed": seed}} for seed in (0, 1)),
    *({"data": {"max_words": words}} for words in (None, 4)),
    *({"percent_sample": shares} for shares in ([1], [0.5], [0.5, 1])),
    *({"dataset_size": size} for size in (8, "all")),
    {"seed": 1},
    {"train": {"micro_batch_size": 2}},
]
TEXT_EDITS = [*({"evaluate": {"stride": stride}} for stride in (None, 2)), {"tokenizer": {"max_rows": 2}}]
SPEECH_EDITS = [
    *({"evaluate": {"normalizer": normalizer}} for normalizer in ("basic", "whisper_english")),
    {"evaluate": {"precision": "bf16"}},
    {"train": {"speed_perturbation": True}},
]
RATES = ["auto", [5e-5, 0.01], [0.01, 1e-3, DIVERGING_RATE]]


class User:
    """Every third works on speech, and two of five let validation choose among trials."""

    def __init__(self, seed, folder):
        self.chance = random.Random(seed)
        second = self.chance.choice(
            [None, {}, {"train": {"epochs": 1}}, {"model": {"pretrained": f"results/a/{POINT}/model"}}]
        )
        self.has_speech, self.has_trials = seed % 3 == 2, seed % 5 in (0, 3)
        trials = [{"train": {"learning_rate": rates}} for rates in RATES if self.has_trials]
        self.edits = EDITS + (SPEECH_EDITS if self.has_speech else TEXT_EDITS) + 2 * trials
        experiments = {"a": self.chance.choice(trials or [{}])} | ({} if second is None else {"b": second})
        self.project = (CheapSpeechProject if self.has_speech else CheapProject)(folder, **experiments)
        for name in self.project.experiments if seed % 2 else ():
            self.project.edit(name, data={"skip_checks": []})
        self.earlier, self.finished, self.cache_is_partial = [], set(), False
        self.planted = set()

    def some_experiment(self):
        return self.chance.choice(sorted(self.project.experiments))

    def remember(self):
        edited = (self.project.corpus.name, "checkpoint/model.safetensors")
        files = {name: (self.project.root / name).read_text() for name in edited}
        self.earlier.append((copy.deepcopy(self.project.experiments), files))

    # Between runs

    def edit_config(self):
        self.remember()
        self.project.edit(self.some_experiment(), **self.chance.choice(self.edits))

    def edit_corpus(self):
        self.remember()
        if self.has_speech and self.chance.random() < 0.4:
            self.project.record(self.chance.randrange(1, 25), hertz=self.chance.randrange(2000, 4000))
        elif self.chance.random() < 0.6:
            self.project.grow_corpus()
        else:
            lines = self.project.corpus.read_text().splitlines(keepends=True)
            self.project.corpus.write_text("".join([*lines, lines[1]]))

    def edit_checkpoint(self):
        self.remember()
        (self.project.root / "checkpoint/model.safetensors").write_text(f"version {self.chance.randrange(10, 99)}")

    def undo(self):
        if self.earlier:
            self.project.experiments, files = self.earlier.pop()
            self.project.save()
            for name, text in files.items():
                (self.project.root / name).write_text(text)

    def delete(self):
        root = self.project.root
        paths = [path for path in root.glob("results/[!.]*/**/*") if "logs" not in path.parts] + list(
            root.glob("results/[!.]*")
        )
        remove(self.chance.choice([*sorted(paths), root / ".snakemake"]))

    def delete_dot_folder(self):
        folder = self.chance.choice([".snakemake", "results/.cache"])
        remove(self.project.root / folder)
        self.cache_is_partial |= folder != ".snakemake"

    def rename(self):
        self.remember()
        name = self.some_experiment()
        is_free = not (self.project.root / "results" / f"{name}x").exists()
        self.project.rename(name, f"{name}x", with_folder=is_free and self.chance.random() < 0.6)

    def copy(self):
        with_dot_files = self.chance.random() < 0.5
        self.project.move_to_a_copy(with_dot_files)
        self.cache_is_partial |= not with_dot_files

    def report(self):
        self.project.snaketune("report")
        self.project.check(whole=False, only_summary=True)

    def clean(self):
        self.project.snaketune("clean", "--yes", *self.chance.choice([[], ["--removed-experiments"]]))
        self.cache_is_partial = True

    def predict(self):
        said = self.project.snaketune("predict", self.some_experiment(), "oak", status=None)
        assert "adapted" not in said and "planted" not in said

    def files(self):
        files = (file for file in self.project.root.glob("results/**/*") if file.is_file())
        return sorted(file for file in files if file.suffix not in (".log", ".lock") and "set.aside" not in file.parts)

    def some_file(self):
        """Few of the files are published ones, and those are what users mostly touch."""
        published = [file for file in self.files() if not self.is_bookkeeping(file) and ".cache" not in file.parts]
        return self.chance.choice(self.chance.choice([published, self.files()]) or [self.project.root / "spare"])

    def is_bookkeeping(self, file):
        """Receipts and the like, whose bytes nobody would miss; or an unfinished entry of the cache."""
        parts = file.relative_to(self.project.root).parts
        if ".cache" in parts:
            seal = self.project.root.joinpath(*parts[:4], ".seal.json")
            return not (len(parts) > 4 and seal.exists()) or file.name in (seal.name, "on_trial")
        return any(part == "work" or part.startswith(".") for part in parts)

    def mark(self):
        return f"planted {self.chance.getrandbits(64):x}".encode()

    def plant(self):
        folder = self.some_file().parent
        file, mark = folder / self.chance.choice(PLANTED_NAMES), self.mark()
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(mark)
        is_draft = any(part.endswith(".draft") for part in file.parts)
        self.planted |= set() if is_draft or (".cache" in file.parts and self.is_bookkeeping(file)) else {mark}

    def edit_file(self):
        file, mark = self.some_file(), self.mark()
        self.planted |= set() if self.is_bookkeeping(file) else {mark}
        self.damage(file, (file.read_bytes() if file.exists() else b"") + mark)

    def truncate(self):
        file = self.some_file()
        self.damage(
            file, file.read_bytes()[: self.chance.choice([0, file.stat().st_size // 2])] if file.exists() else b""
        )

    def damage(self, file, content):
        """In place, which reaches every link to the file, or by saving a new one."""
        print(file)
        if file.exists() and self.chance.random() < 0.5:
            file.chmod(0o644)
        else:
            file.unlink(missing_ok=True)
        file.write_bytes(content)
        self.project.left_by_user.add(content)
        if {"train", "size_all", "size_8"} & set(file.parts):  # Both copies of a training may be gone now.
            self.finished.clear()
        if file.name == ".seal.json":
            self.planted -= self.marks(file.parent)

    def marks(self, folder):
        files = (file for file in folder.rglob("*") if file.is_file())
        return {mark for file in files for mark in re.findall(b"planted [0-9a-f]+", file.read_bytes())}

    def nothing_is_lost(self):
        assert self.planted <= self.marks(self.project.root)

    def act(self):
        moves = [self.edit_config] * 4 + [self.edit_corpus, self.undo, self.delete] * 2
        moves += [self.edit_checkpoint, self.delete_dot_folder, self.rename, self.copy, self.report, self.clean]
        moves += [self.plant, self.edit_file, self.truncate] * 3 + [self.clean, self.predict]
        move = self.chance.choice(moves)
        print(move.__name__)
        move()
        if move in (self.report, self.clean, self.predict):
            self.nothing_is_lost()
        self.planted &= self.marks(self.project.root)  # The user may delete their own.

    # Runs

    def run(self, *arguments, **how):
        """A finished training may be repeated only if both the cache and its published folder have lost it."""
        if self.cache_is_partial:
            self.finished &= self.published()
        print("snakemake", *arguments, how)
        project = self.project.snakemake(*arguments, status=None, **how)
        trained = project.trained
        while project.status and (
            earlier := re.search(r"`rm (\S+)`|(results/\S+) (?:cannot|needs).*Delete it", project.output)
        ):
            self.planted -= set(
                re.findall(b"planted [0-9a-f]+", (file := project.root / (earlier[1] or earlier[2])).read_bytes())
            )
            print("starts anew")
            file.unlink()
            trained += project.snakemake(*arguments, status=None, **how).trained
        project.trained = trained
        assert project.status in (0, KILLED if how else 0), project.output
        assert "Traceback" not in project.output, project.output
        self.nothing_is_lost()
        assert not self.finished & set(project.trained), project.output
        if self.has_trials:  # One that loses keeps no weights, and is trained again where it later wins.
            self.finished |= set(project.trained) & self.published()
        else:
            assert len(set(project.trained)) == len(project.trained)
            self.finished |= set(project.trained)
        self.cache_is_partial &= not (project.ran and project.status == 0)
        return project

    def published(self):
        needed = ("run.json", "history.jsonl", "model/config.json", "model/model.safetensors")
        points = self.project.root.glob("results/*/size_*/*/*")
        return {(point / needed[-1]).read_text() for point in points if all((point / name).exists() for name in needed)}

    def run_somehow(self):
        name, kind = self.some_experiment(), self.chance.randrange(8)
        if kind == 0:
            self.run("--config", f"experiment={name}").check(experiment=name)
        elif kind == 1:
            self.run("--config", "percent_sample=0.25").check(percent_sample=0.25)
        elif kind == 2:
            trial = {name: {"train": {"learning_rate": 0.5}}}
            self.run("--config", f"experiments={trial}").check(experiments=trial)
        elif kind == 3:
            self.run("--until", self.chance.choice(["preprocess", "sample", "train"]))
            self.project.check(whole=False, only_summary=not self.project.ran)
        elif kind == 4:
            self.run(self.chance.choice(["audit", "train", "evaluate", f"results/{name}/curve.svg"]))
            self.project.check(whole=False, only_summary=True)
        elif kind in (5, 6):
            self.run(kill_at=self.chance.randrange(1, 90))
        else:
            self.run().check()


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(QUICK, ALL))]
)
def test_results_are_never_stale_and_trainings_never_repeated(seed, tmp_path):
    user = User(seed, tmp_path / "study")
    user.run(**({"kill_at": user.chance.randrange(1, 90)} if seed % 5 == 4 else {}))
    for _ in range(ROUNDS - 1):
        for _ in range(user.chance.randint(1, 4)):
            user.act()
        user.run_somehow()
    user.act()
    user.run().check()
    assert user.project.snakemake().ran == []


def test_a_user_who_is_stopped_by_a_grown_corpus_starts_anew(tmp_path, capsys):
    user = User(1, tmp_path / "study")
    user.run()
    for _ in range(4):
        user.project.grow_corpus()
    user.run().check()
    assert "starts anew" in capsys.readouterr().out
