rule preprocess:
    """Read the corpus into one table, and fix its splits and the order of its training rows."""
    input:
        plan.inputs("preprocess"),
    output:
        directory(EXPERIMENT.corpus),
        EXPERIMENT.receipt("preprocess"),
    log:
        EXPERIMENT.log("preprocess"),
    conda:
        "../envs/environment.yaml"
    resources:
        **NO_GPU,
    params:
        python=plan.python,
        job=plan.job("preprocess"),
    shell:
        "exec {params.python:q} -m snaketune.steps.preprocess {params.job:q} 2> {log}"


rule train_tokenizer:
    """Learn the tokenizer from the training text, or take the checkpoint's."""
    input:
        plan.inputs("train_tokenizer"),
    output:
        directory(EXPERIMENT.tokenizer),
        directory(EXPERIMENT.published_tokenizer),
        EXPERIMENT.receipt("train_tokenizer"),
    log:
        EXPERIMENT.log("train_tokenizer"),
    conda:
        "../envs/environment.yaml"
    threads: plan.preparing_threads
    resources:
        **NO_GPU,
    params:
        python=plan.python,
        job=plan.job("train_tokenizer"),
    shell:
        "exec {params.python:q} -m snaketune.steps.train_tokenizer {params.job:q} 2> {log}"


rule encode:
    """Make a held-out split, or the first dataset_size usable training rows, ready for the model."""
    input:
        plan.inputs("encode"),
    output:
        directory(EXPERIMENT.encoded("{part}")),
        EXPERIMENT.receipt("encode_{part}"),
    log:
        EXPERIMENT.log("encode_{part}"),
    wildcard_constraints:
        part=rf"validation|test|test_[\w-]+|size_(?:{SIZE_PATTERN})",
    conda:
        "../envs/environment.yaml"
    threads: plan.preparing_threads
    resources:
        **NO_GPU,
    params:
        python=plan.python,
        job=plan.job("encode"),
    shell:
        "exec {params.python:q} -m snaketune.steps.encode {params.job:q} 2> {log}"


rule sample:
    """Pick percent_sample of those rows. For one seed, smaller samples lie inside larger ones."""
    input:
        plan.inputs("sample"),
    output:
        POINT.sample_ids,
        POINT.sample_rows,
        POINT.receipt("sample"),
    log:
        POINT.log("sample"),
    priority: plan.small_points_first
    localrule: True
    conda:
        "../envs/environment.yaml"
    resources:
        # One at a time, or a large point could be ready first, and take the GPUs.
        sampling=1,
    params:
        python=plan.python,
        job=plan.job("sample"),
    shell:
        "exec {params.python:q} -m snaketune.steps.sample {params.job:q} 2> {log}"


rule audit:
    """Account for every row that was read."""
    input:
        plan.inputs("audit"),
    output:
        EXPERIMENT.audit,
        EXPERIMENT.rejected,
        EXPERIMENT.receipt("audit"),
    log:
        EXPERIMENT.log("audit"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.job("audit"),
    shell:
        "exec {params.python:q} -m snaketune.steps.audit {params.job:q} 2> {log}"
