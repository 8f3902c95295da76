rule download:
    """Bring the corpus, a language model's text, and the model at a recorded revision. No later rule needs the network."""
    name:
        plan.rule_names.for_one_job("download")
    input:
        plan.inputs("download_{what}"),
    output:
        EXPERIMENT.download("{what}"),
        receipt=EXPERIMENT.receipt("download_{what}"),
    log:
        EXPERIMENT.log("download_{what}"),
    wildcard_constraints:
        what="corpus|model|text",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP
