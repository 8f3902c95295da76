rule log_mlflow:
    """Complete the point's run in MLflow."""
    name:
        plan.rule_names.for_one_job("log_mlflow")
    input:
        POINT.receipt("evaluate"),
        plan.if_outdated("log_mlflow"),
    output:
        POINT.mlflow,
        receipt=POINT.receipt("log_mlflow"),
    log:
        POINT.log("log_mlflow"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP


rule log_mlflow_baseline:
    """Complete the baseline's run in MLflow."""
    input:
        EXPERIMENT.baseline.receipt("evaluate"),
        plan.if_outdated("log_mlflow"),
    output:
        EXPERIMENT.baseline.mlflow,
        receipt=EXPERIMENT.baseline.receipt("log_mlflow"),
    log:
        EXPERIMENT.baseline.log("log_mlflow"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP


rule log_experiment:
    """Put the curve and the report on the experiment's own run, and register its champion."""
    name:
        plan.rule_names.for_one_job("log_experiment")
    input:
        RESULTS / ".work/report.json",
        RESULTS / ".work/lock_config.json",
        RECEIPTS_OF.logged_points,
        plan.if_outdated("log_experiment"),
    output:
        EXPERIMENT.mlflow,
        receipt=EXPERIMENT.receipt("log_experiment"),
    log:
        EXPERIMENT.log("log_experiment"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP
