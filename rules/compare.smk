rule list_test:
    """List the test rows, and look up their groups."""
    input:
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("encode_test"),
        plan.if_outdated("list_test"),
    output:
        EXPERIMENT.test_list,
        receipt=EXPERIMENT.receipt("list_test"),
    log:
        EXPERIMENT.log("list_test"),
    # Before any training, so that a mistake in the settings shows at once.
    priority: 2
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP


rule copy_test_audio:
    """Write each test clip to a file of its own. Not part of the default target."""
    input:
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("encode_test"),
        plan.if_outdated("copy_test_audio"),
    output:
        directory(EXPERIMENT.test_audio),
        receipt=EXPERIMENT.receipt("copy_test_audio"),
    log:
        EXPERIMENT.log("copy_test_audio"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP


rule score_external:
    """Score other systems' answers to the test rows."""
    input:
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("encode_test"),
        EXPERIMENT.receipt("list_test"),
        plan.if_outdated("score_external"),
    output:
        directory(EXPERIMENT.external),
        receipt=EXPERIMENT.receipt("score_external"),
    log:
        EXPERIMENT.log("score_external"),
    priority: 2
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP
