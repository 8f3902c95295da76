rule summary:
    """One row for each finished point whose settings and data are the present ones."""
    input:
        [folder.scored for folder in plan.scored_folders()],
    output:
        paths.SUMMARY,
    log:
        paths.LOGS / "summary.log",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.study_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.summary {params.job:q} 2> {log}"


rule report:
    """The learning curves and forecasts, on one page."""
    input:
        [folder.scored for folder in plan.scored_folders()],
        plan.each_experiment(lambda experiment: experiment.audit),
    output:
        paths.REPORT,
    log:
        paths.LOGS / "report.log",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.study_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.report {params.job:q} 2> {log}"


rule lock_config:
    """Record all that is needed to remake the results."""
    input:
        plan.each_experiment(lambda experiment: experiment.download("corpus")),
        plan.each_experiment(lambda experiment: experiment.download("model")),
        # So that the versions are written anew with each new result.
        [folder.scored for folder in plan.scored_folders()],
    output:
        paths.CONFIG_LOCK,
        paths.PACKAGES_LOCK,
    log:
        paths.LOGS / "lock_config.log",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.lock_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.lock_config {params.job:q} 2> {log}"
