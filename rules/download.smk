rule download:
    """Bring the corpus, a language model's text, and the model at a recorded revision. No later rule needs the network."""
    input:
        plan.inputs("download_{what}"),
    output:
        EXPERIMENT.download("{what}"),
        EXPERIMENT.receipt("download_{what}"),
    log:
        EXPERIMENT.log("download_{what}"),
    wildcard_constraints:
        what="corpus|model|text",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("download_{what}"),
    shell:
        "exec {params.python:q} -m snaketune.steps.download {params.job:q} 2> {log}"
