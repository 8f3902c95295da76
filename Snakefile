# How good does a model get as you give it more data? Run: snakemake --cores 16 --resources gpu=2
# The settings come from config.yaml, or from the files given to --configfile.

from pathlib import Path

from snakemake.utils import min_version

from snaketune.pipeline import paths
from snaketune.config.sweep import PERCENT_PATTERN, SEED_PATTERN, SIZE_PATTERN
from snaketune.planning.plan import Plan
from snaketune.planning.run import Run

min_version("9.27")

plan = Plan(workflow, config_beside_snakefile=Path(workflow.basedir, "config.yaml"))
this_run = Run(plan)

EXPERIMENT = paths.ExperimentPaths("{experiment}")
POINT = EXPERIMENT.point_at("{dataset_size}", "{percent_sample}", "{seed}")

# With a `gpu_model` among the default resources, the Slurm executor would give every job a GPU.
NO_GPU = {"gpu_model": None}


wildcard_constraints:
    experiment="|".join(plan.experiments),
    dataset_size=SIZE_PATTERN,
    percent_sample=PERCENT_PATTERN,
    seed=SEED_PATTERN,


rule all:
    default_target: True
    input:
        paths.SUMMARY,
        paths.REPORT,
        paths.CONFIG_LOCK,
        plan.each_experiment(lambda experiment: experiment.mlflow),


include: "rules/download.smk"
include: "rules/prepare.smk"
include: "rules/train.smk"
include: "rules/evaluate.smk"
include: "rules/compare.smk"
include: "rules/suspects.smk"
include: "rules/track.smk"
include: "rules/report.smk"
include: "rules/export.smk"


onstart:
    this_run.start()


onsuccess:
    this_run.succeed()


onerror:
    this_run.fail()
