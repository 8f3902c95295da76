rule log_mlflow:
    """Complete the point's run in MLflow."""
    input:
        plan.inputs("log_mlflow"),
    output:
        POINT.mlflow,
        POINT.receipt("log_mlflow"),
    log:
        POINT.log("log_mlflow"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("log_mlflow"),
    shell:
        "exec {params.python:q} -m snaketune.steps.log_mlflow {params.job:q} 2> {log}"


use rule log_mlflow as log_mlflow_baseline with:
    output:
        EXPERIMENT.baseline.mlflow,
        EXPERIMENT.baseline.receipt("log_mlflow"),
    log:
        EXPERIMENT.baseline.log("log_mlflow"),


rule log_experiment:
    """Put the curve and the report on the experiment's own run, and register its champion."""
    input:
        plan.inputs("log_experiment"),
    output:
        EXPERIMENT.mlflow,
        EXPERIMENT.receipt("log_experiment"),
    log:
        EXPERIMENT.log("log_experiment"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("log_experiment"),
    shell:
        "exec {params.python:q} -m snaketune.steps.log_experiment {params.job:q} 2> {log}"
