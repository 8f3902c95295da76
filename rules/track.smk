rule log_mlflow:
    """Complete the point's run in MLflow."""
    input:
        POINT.scored,
    output:
        POINT.mlflow,
    log:
        POINT.log("log_mlflow"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.log_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.log_mlflow {params.job:q} 2> {log}"


use rule log_mlflow as log_mlflow_baseline with:
    input:
        EXPERIMENT.baseline.scored,
    output:
        EXPERIMENT.baseline.mlflow,
    log:
        EXPERIMENT.baseline.log("log_mlflow"),


rule log_experiment:
    """Put the curve and the report on the experiment's own run, and register its champion."""
    input:
        paths.REPORT,
        lambda wildcards: [folder.mlflow for folder in plan.scored_folders(wildcards.experiment)],
    output:
        EXPERIMENT.mlflow,
    log:
        EXPERIMENT.log("log_experiment"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.log_experiment_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.log_experiment {params.job:q} 2> {log}"
