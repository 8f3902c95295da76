rule build_language_model:
    """Estimate the n-gram model with which CTC is decoded, or check a given one."""
    input:
        plan.inputs("build_language_model"),
    output:
        directory(EXPERIMENT.built_language_model(None)),
        EXPERIMENT.receipt("build_language_model"),
    log:
        EXPERIMENT.log("build_language_model"),
    # Before any training, so that a fault in its text costs none.
    priority: 2
    conda:
        "../envs/environment.yaml"
    resources:
        **NO_GPU,
        mem_mb=plan.memory_mb,
        runtime=plan.minutes,
    params:
        python=plan.python,
        job=plan.job("build_language_model"),
    shell:
        "exec {params.python:q} -m snaketune.steps.build_language_model {params.job:q} 2> {log}"


use rule build_language_model as sample_language_model with:
    input:
        plan.inputs("sample_language_model"),
    output:
        directory(POINT.built_language_model),
        POINT.receipt("sample_language_model"),
    log:
        POINT.log("sample_language_model"),
    params:
        python=plan.python,
        job=plan.job("sample_language_model"),


rule evaluate:
    """Score a trained model on the test sets."""
    input:
        plan.inputs("evaluate"),
    output:
        POINT.metrics,
        POINT.scored,
        POINT.receipt("evaluate"),
    log:
        POINT.log("evaluate"),
    # Before the next training, so that results come in as the sweep goes.
    priority: 1
    conda:
        "../envs/environment.yaml"
    threads: plan.scoring_threads
    resources:
        **plan.gpu_resources,
        gpu=plan.scoring_gpus,
        mem_mb=plan.memory_mb,
        runtime=plan.minutes,
    params:
        python=plan.python,
        job=plan.job("evaluate"),
        runtime=plan.scoring_runtime,
    shell:
        "exec {params.python:q} -m snaketune.steps.evaluate {params.job:q} {params.runtime:q} 2> {log}"


use rule evaluate as evaluate_baseline with:
    output:
        EXPERIMENT.baseline.metrics,
        EXPERIMENT.baseline.scored,
        EXPERIMENT.baseline.receipt("evaluate"),
    log:
        EXPERIMENT.baseline.log("evaluate"),


rule validate_baseline:
    """Score the untouched checkpoint on validation, where it competes with the points, and save it for use."""
    input:
        plan.inputs("validate"),
    output:
        EXPERIMENT.baseline.validation_scores,
        EXPERIMENT.baseline.validation_records,
        directory(EXPERIMENT.baseline.model),
        EXPERIMENT.baseline.receipt("validate"),
    log:
        EXPERIMENT.baseline.log("validate"),
    priority: 1
    conda:
        "../envs/environment.yaml"
    threads: plan.scoring_threads
    resources:
        **plan.gpu_resources,
        gpu=plan.scoring_gpus,
        mem_mb=plan.memory_mb,
        runtime=plan.minutes,
    params:
        python=plan.python,
        job=plan.job("validate"),
        runtime=plan.scoring_runtime,
    shell:
        "exec {params.python:q} -m snaketune.steps.validate {params.job:q} {params.runtime:q} 2> {log}"


rule recheck:
    """Confirm from the cache the points that are on disk but not in this run. It trains and decodes nothing."""
    input:
        plan.inputs("recheck"),
    output:
        EXPERIMENT.receipt("recheck"),
    log:
        EXPERIMENT.log("recheck"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("recheck"),
    shell:
        "exec {params.python:q} -m snaketune.steps.recheck {params.job:q} 2> {log}"
