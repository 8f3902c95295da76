rule list_test:
    """List the test clips, and look up their groups."""
    input:
        plan.inputs("list_test"),
    output:
        EXPERIMENT.test_list,
        EXPERIMENT.receipt("list_test"),
    log:
        EXPERIMENT.log("list_test"),
    # Before any training, so that a mistake in the settings shows at once.
    priority: 2
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("list_test"),
    shell:
        "exec {params.python:q} -m snaketune.steps.list_test {params.job:q} 2> {log}"


rule copy_test_audio:
    """Write each test clip to a file of its own. Not part of the default target."""
    input:
        plan.inputs("copy_test_audio"),
    output:
        directory(EXPERIMENT.test_audio),
        EXPERIMENT.receipt("copy_test_audio"),
    log:
        EXPERIMENT.log("copy_test_audio"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("copy_test_audio"),
    shell:
        "exec {params.python:q} -m snaketune.steps.copy_test_audio {params.job:q} 2> {log}"


rule score_external:
    """Score other systems' transcripts of the test clips."""
    input:
        plan.inputs("score_external"),
    output:
        directory(EXPERIMENT.external),
        EXPERIMENT.receipt("score_external"),
    log:
        EXPERIMENT.log("score_external"),
    priority: 2
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("score_external"),
    shell:
        "exec {params.python:q} -m snaketune.steps.score_external {params.job:q} 2> {log}"
