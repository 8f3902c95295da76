# How good does a model get as you give it more data? Run: snakemake --cores 16 --resources gpu=2
# The settings come from config.yaml, from the files given to --configfile, or from a module's `config`.

from snakemake.utils import min_version

from snaketune.planning.adapter import Snakemake

min_version("9.27")

# Before the other imports, since a module's prefix decides where the results are.
caller = Snakemake(workflow, config)

from snaketune.planning.run import Run

this_run = Run.of(caller)
plan, machine = this_run.plan, this_run.plan.resources


include: "rules/common.smk"


rule all:
    default_target: True
    input:
        RESULTS / "summary.csv",
        RESULTS / "report.html",
        RESULTS / "config.lock.yaml",
        plan.each_experiment(lambda experiment: experiment.mlflow),


include: "rules/download.smk"
include: "rules/prepare.smk"
include: "rules/train.smk"
include: "rules/evaluate.smk"
include: "rules/compare.smk"
include: "rules/suspects.smk"
include: "rules/label.smk"
include: "rules/track.smk"
include: "rules/report.smk"
include: "rules/export.smk"
include: "rules/targets.smk"


plan.take_rules(caller)


onstart:
    this_run.start()


onsuccess:
    this_run.succeed()


onerror:
    this_run.fail()
