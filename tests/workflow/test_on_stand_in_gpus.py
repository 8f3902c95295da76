"""The real command on a machine that seems to have two GPUs, from the corpus to MLflow."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from snaketune.launch.leases import LEASES, _living_claims
from tests.project import corpora
from tests.stand_in_gpu import machine_with_gpus
from tests.tiny import experiment
from tests.workflow.observing import point_runs

POINT = "size_{}/percent_100/seed_0"
SMALL_ON_TWO = {"dataset_size": 8, "gpus": 2}
# Each training notes its card, and waits until so many have begun.
MEETING = """
from snaketune.training.trainer import Trainer
import pathlib, time

def meet(self, run=Trainer.run):
    pathlib.Path("begun", str(os.getpid())).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    while len(os.listdir("begun")) < {count}:
        time.sleep(0.1)
    run(self)

Trainer.run = meet
"""


@pytest.fixture
def with_gpus(tmp_path_factory, monkeypatch):
    def install(**cards):
        for name, value in machine_with_gpus(tmp_path_factory.mktemp("machine") / "site", **cards).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install


def run_of(project, name, size="all"):
    return json.loads((project.root / "results" / name / POINT.format(size) / "run.json").read_text())


def test_a_card_with_bf16_and_one_without_agree_on_fp16(project, with_gpus):
    settings = experiment("causal_lm", train={"precision": "auto", "dropout": 0, "steps": 8, "learning_rate": 5e-3})
    expected = project.prepare(settings, "cpu").but(precision="fp32").train().outcome["validation"]["loss"]
    project.configure(tiny=settings | {"gpus": 2})
    with_gpus(have_bf16=(True, False))
    project.snakemake(f"results/tiny/{POINT.format('all')}/run.json", gpus=2)
    run = run_of(project, "tiny")
    assert (run["precision"], run["hardware"]["device"], run["hardware"]["ranks"]) == ("fp16", "stand-in GPU", 2)
    assert run["validation"]["loss"] == pytest.approx(expected, abs=1e-3)


def weights_of(project, name):
    files = sorted((project.root / "results" / name).glob("size_*/*/*/model/model.safetensors"))
    return [file.read_bytes() for file in files]


def shares_held(project):
    return [claim for claim in _living_claims(LEASES).values() if claim.project == str(project.root)]


@pytest.fixture
def with_eight_cores(with_gpus):
    """A small machine would run fewer jobs at once."""
    cores = "import os; os.sched_getaffinity = lambda _: set(range(8))\n"
    memory = "import psutil; psutil.virtual_memory = lambda all=psutil.virtual_memory(): all._replace(total=64 << 30)\n"

    def install(**cards):
        with_gpus(**cards)
        start = Path(os.environ["PYTHONPATH"].split(os.pathsep)[0], "sitecustomize.py")
        start.write_text(cores + memory + start.read_text())

    return install


def test_eight_small_points_share_two_cards_and_get_the_weights_of_a_run_in_series(project, with_eight_cores):
    project.configure(tiny=experiment("causal_lm", percent_sample=[0.5, 1], seed=[0, 1, 2, 3]))
    models = [f"results/tiny/size_all/percent_{share}/seed_{seed}/model" for share in (50, 100) for seed in range(4)]
    Path("begun").mkdir()
    with_eight_cores(before_work=MEETING.format(count=4))
    project.snakemake(*models, gpus=2)
    together, cards = weights_of(project, "tiny"), [file.read_text() for file in Path("begun").iterdir()]
    assert len(set(together)) == len(cards) == 8
    assert len(set(cards)) == 2 and "," not in "".join(cards)
    shutil.rmtree("results")
    project.snakemake(*models, "--set-resources", "train:gpu_jobs=8")
    assert weights_of(project, "tiny") == together


def test_a_kill_frees_every_share(project, with_eight_cores):
    project.configure(tiny=experiment("causal_lm", seed=[0, 1, 2]))
    Path("begun").mkdir()
    with_eight_cores(before_work=MEETING.format(count=99))
    with project.start(gpus=2) as run:
        while run.poll() is None and len(list(Path("begun").iterdir())) < 3:
            time.sleep(0.1)
        assert len(shares_held(project)) == 3
        os.kill(run.pid, signal.SIGKILL)
    deadline = time.monotonic() + 120
    while shares_held(project) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not shares_held(project)


def test_a_job_that_runs_out_of_its_share_gets_more_and_trials_keep_their_ranks(project, with_gpus):
    needing_half = """
import torch
from snaketune.training.stepper import Stepper

def update(self, inputs, update=Stepper._update):
    with open("starts", "a") as file:
        print(os.getpid(), file=file)
    if gpu.memory_fraction < 0.4:
        raise torch.OutOfMemoryError
    update(self, inputs)

Stepper._update = update
"""
    project.configure(tiny=experiment("causal_lm", gpus=1, train={"learning_rate": [1e-3, 2e-3, 4e-3]}))
    with_gpus(before_work=needing_half)
    project.snakemake(f"results/tiny/{POINT.format('all')}/run.json", gpus=2)
    assert run_of(project, "tiny")["hardware"]["ranks"] == 1
    assert len(set(Path("starts").read_text().split())) == 3  # on an eighth, a quarter, and then all trials on half


def test_a_job_whose_recording_cuda_gives_up_on_starts_again_without_graphs(project, with_gpus):
    spoiling = """
from tests.stand_in_gpu import _Graph

def give_up(self):
    open("spoilt", "w").close()
    raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

_Graph.capture_end = give_up
"""
    project.configure(tiny=experiment("causal_lm", gpus=1))
    with_gpus(before_work=spoiling)
    project.snakemake(f"results/tiny/{POINT.format('all')}/run.json", gpus=2)
    assert Path("spoilt").exists()
    assert run_of(project, "tiny")["steps"] == 4


def test_a_count_of_gpus_that_is_set_for_the_rule_is_obeyed(project, with_gpus):
    project.configure(tiny=experiment("causal_lm", gpus=1))
    with_gpus()
    project.snakemake(f"results/tiny/{POINT.format('all')}/run.json", "--set-resources", "train:gpu=2", gpus=2)
    assert run_of(project, "tiny")["hardware"]["ranks"] == 2


def test_a_large_model_takes_all_cards_only_for_the_last_point_and_unless_told_otherwise(project, with_eight_cores):
    project.configure(tiny=experiment("causal_lm", gpus=None, dataset_size=[10, 20]))
    with_eight_cores(memory_bytes=3 << 30)

    def planned(*options):
        output = project.snakemake("-n", "-p", *options, gpus=2)
        jobs = re.findall(r"^rule train:.*?size_(\d+)/.*?gpu_jobs=(\d+).*?--runtime '(.*?)'", output, re.M | re.S)
        return {
            size: (int(places), json.loads(runtime)["budget"].get("ranks", "given")) for size, places, runtime in jobs
        }

    [small, last] = map(planned().get, ("10", "20"))
    assert small == (1, "fewest") and last[0] > 2 and last[1] == "all_if_large"
    assert {ranks for _, ranks in planned("--set-resources", "train:gpu=1").values()} == {"given"}


def test_a_job_in_which_nvidia_smi_fails_stops_and_does_not_train_on_the_cpu(project, with_gpus):
    project.configure(tiny=experiment("causal_lm"))
    with_gpus()
    program = Path(shutil.which("nvidia-smi"))
    lost = "test -e results/tiny && echo 'Failed to initialize NVML: Unknown Error' && exit 255\n"
    program.write_text(program.read_text().replace("echo", f"{lost}echo"))
    assert "is to run on CUDA, but no device is visible" in project.snakemake(gpus=2, succeeds=False)
    assert not weights_of(project, "tiny")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "corpus", "model"),
    [
        ("speech_seq2seq", "speech/kerstin-de", "openai/whisper-tiny"),
        ("speech_ctc", "speech/kerstin-de", "facebook/wav2vec2-base-960h"),
        ("masked_lm", "text/deu_news_2020_30K", "FacebookAI/roberta-base"),
        ("causal_lm", "text/deu_news_2020_30K", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
def test_real_checkpoints_and_corpora(project, with_gpus, task, corpus, model):
    data = {"source": str(corpora() / corpus), "validation_size": 2, "test_size": 4}
    data |= {"language": "de"} if "speech" in task else {}
    # In fp32, since a CPU that lacks half precision takes minutes a step to imitate it.
    train = {"steps": 2, "batch_size": 4, "precision": "fp32", "eval_steps": 2}
    project.configure(real={"task": task, "data": data, "model": model, "train": train} | SMALL_ON_TWO)
    with_gpus(memory_bytes=40 << 30)
    output = project.snakemake(gpus=2)
    run = run_of(project, "real", 8)
    assert (run["hardware"]["device"], run["hardware"]["ranks"], run["fast_path"]) == ("stand-in GPU", 2, True)
    assert "fast path" not in output
    assert point_runs(project) == [("real", "0", "FINISHED", []), ("real", "1", "FINISHED", [1, 2])]
    print((project.root / "results/summary.csv").read_text())
