rule summary:
    """One row for each finished point whose settings and data are the present ones."""
    input:
        RECEIPTS_OF.all_results,
        plan.if_outdated("summary"),
    output:
        RESULTS / "summary.csv",
        receipt=RESULTS / ".work/summary.json",
    log:
        RESULTS / ".logs/summary.log",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP


rule report:
    """The learning curves and forecasts, on one page."""
    input:
        RECEIPTS_OF.all_results,
        plan.if_outdated("report"),
    output:
        RESULTS / "report.html",
        RESULTS / "worth.csv",
        receipt=RESULTS / ".work/report.json",
    log:
        RESULTS / ".logs/report.log",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP


rule lock_config:
    """Record all that is needed to remake the results."""
    input:
        RECEIPTS_OF.all_results,
        RECEIPTS_OF.all_downloads,
        plan.if_outdated("lock_config"),
    output:
        RESULTS / "config.lock.yaml",
        RESULTS / "packages.lock.txt",
        receipt=RESULTS / ".work/lock_config.json",
    log:
        RESULTS / ".logs/lock_config.log",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP
