rule download:
    """Bring the corpus, a language model's text, and the model at a recorded revision. No later rule needs the network."""
    name:
        plan.rule_names.for_one_job("download")
    input:
        RECEIPTS_OF.starting_point,
        plan.if_outdated("download"),
    output:
        EXPERIMENT.download("{part}"),
        receipt=EXPERIMENT.receipt("download_{part}"),
    log:
        EXPERIMENT.log("download_{part}"),
    wildcard_constraints:
        part="corpus|model|text|teacher",
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP
