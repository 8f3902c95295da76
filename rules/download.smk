rule download:
    """Bring the corpus, and the model at a recorded revision. No later rule needs the network."""
    output:
        EXPERIMENT.download("{what}"),
    log:
        EXPERIMENT.log("download_{what}"),
    wildcard_constraints:
        what="corpus|model",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.download_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.download {wildcards.what} {params.job:q} 2> {log}"
