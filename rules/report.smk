rule summary:
    """One row for each finished point whose settings and data are the present ones."""
    input:
        plan.inputs("summary"),
    output:
        paths.SUMMARY,
        paths.receipt_in(paths.RESULTS, "summary"),
    log:
        paths.LOGS / "summary.log",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("summary"),
    shell:
        "exec {params.python:q} -m snaketune.steps.summary {params.job:q} 2> {log}"


rule report:
    """The learning curves and forecasts, on one page."""
    input:
        plan.inputs("report"),
    output:
        paths.REPORT,
        paths.receipt_in(paths.RESULTS, "report"),
    log:
        paths.LOGS / "report.log",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("report"),
    shell:
        "exec {params.python:q} -m snaketune.steps.report {params.job:q} 2> {log}"


rule lock_config:
    """Record all that is needed to remake the results."""
    input:
        plan.inputs("lock_config"),
    output:
        paths.CONFIG_LOCK,
        paths.PACKAGES_LOCK,
        paths.receipt_in(paths.RESULTS, "lock_config"),
    log:
        paths.LOGS / "lock_config.log",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("lock_config"),
    shell:
        "exec {params.python:q} -m snaketune.steps.lock_config {params.job:q} 2> {log}"
