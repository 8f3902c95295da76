"""What the rules ask of Slurm. tests/workflow/on_slurm.sh tries it on a real one."""

import re
import shutil
import subprocess
import sys

import pytest

from snaketune import SNAKEFILE
from snaketune.config.experiment import Experiment
from snaketune.launch.budget import settle_budget
from tests.tiny import experiment


def asked_of_slurm(project, default_resource, *targets, **experiments):
    pytest.importorskip("snakemake_executor_plugin_slurm")
    profile = shutil.copytree(SNAKEFILE.parent / "profiles/slurm", project.root / "slurm")
    with (profile / "config.yaml").open("a") as file:
        file.write(f"  {default_resource}\n")
    project.configure(**experiments)
    command = [sys.executable, "-m", "snakemake", *targets, "-n", "-s", str(SNAKEFILE), "--profile", str(profile)]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert run.returncode == 0, run.stdout
    jobs = re.findall(r"^rule (\w+):\n(?:    .*\n)*?    resources: (.*)", run.stdout, flags=re.MULTILINE)
    return [(rule, dict(pair.split("=", 1) for pair in asked.split(", "))) for rule, asked in jobs]


def asked_with_gpus(project, default_resource, **experiments):
    return [(rule, asked) for rule, asked in asked_of_slurm(project, default_resource, **experiments) if "gpu" in asked]


@pytest.mark.parametrize(
    ("slurm", "on_gpus"), [({}, ("a100", "cpu")), ({"gpu_model": "h100", "partition": "gpu"}, ("h100", "gpu"))]
)
def test_the_kind_of_card_and_its_partition_are_asked_for_by_the_jobs_with_a_gpu_alone(project, slurm, on_gpus):
    jobs = asked_of_slurm(project, "gpu_model: a100\n  slurm_partition: cpu", tiny=experiment("causal_lm", slurm=slurm))
    local = {"all", "download", "sample", "audit", "summary", "report", "lock_config", "log_mlflow", "log_experiment"}
    assert {rule: (asked.get("gpu_model"), asked["slurm_partition"]) for rule, asked in jobs if rule not in local} == {
        **dict.fromkeys(["preprocess", "train_tokenizer", "encode"], (None, "cpu")),
        **dict.fromkeys(["train", "evaluate"], on_gpus),
    }


def test_gpus_lie_on_one_node_and_trainings_are_signalled_early_beside_the_users_own_options(project):
    long, short = experiment("causal_lm", gpus=2), experiment("causal_lm", gpus=2, slurm={"minutes": 4})
    on_gpus = asked_with_gpus(project, """slurm_extra: "'--nice=5'" """, long=long, short=short)
    assert {(asked["gpu"], asked.get("mpi")) for _, asked in on_gpus} == {("2", None)}
    assert {(rule, asked["nodes"], asked["slurm_extra"]) for rule, asked in on_gpus} == {
        ("train", "1", "--signal=TERM@300 --nice=5"),
        ("train", "1", "--signal=TERM@60 --nice=5"),
        ("evaluate", "1", "--nice=5"),
    }


def test_several_nodes_get_one_task_and_their_share_of_gpus_and_memory(project):
    on_gpus = asked_with_gpus(project, "gpu_model: a100", wide=experiment("causal_lm", gpus=4, nodes=3))
    assert {rule for rule, _ in on_gpus} == {"train", "evaluate"}
    for _, asked in on_gpus:
        shape = [asked[name] for name in ("nodes", "tasks", "tasks_per_gpu", "mpi", "gpu", "mem_mb")]
        assert shape == ["3", "3", "0", "srun", "12", "128000"]
        assert asked["slurm_extra"].endswith("--ntasks-per-node=1 --gpus-per-node=a100:4")


def test_nodes_need_slurm():
    settings = experiment("causal_lm", nodes=2)
    budget = settle_budget({"wide": Experiment.model_validate(settings)}, None, 1, 0, is_local=True)
    assert budget.nodes(Experiment.model_validate(settings)) == 1
    assert any("nodes is for Slurm" in notice for notice in budget.notices)
    with pytest.raises(ValueError, match="Ray places its workers itself"):
        Experiment.model_validate(settings | {"launcher": "ray"})


def test_a_training_is_signalled_early_also_when_its_rule_is_the_target(project):
    jobs = dict(asked_of_slurm(project, "", "train", tiny=experiment("causal_lm")))
    assert "--signal" in jobs["train_each"]["slurm_extra"]
