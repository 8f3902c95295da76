rule preprocess:
    """Read the corpus into one table, and fix its splits and the order of its training rows."""
    input:
        EXPERIMENT.download("corpus"),
    output:
        directory(EXPERIMENT.corpus),
    log:
        EXPERIMENT.log("preprocess"),
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.preprocess_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.preprocess {params.job:q} 2> {log}"


rule train_tokenizer:
    """Learn the tokenizer from the training text, or take the checkpoint's."""
    input:
        EXPERIMENT.corpus,
        EXPERIMENT.download("model"),
    output:
        directory(EXPERIMENT.tokenizer),
    log:
        EXPERIMENT.log("train_tokenizer"),
    conda:
        "../envs/environment.yaml"
    threads: plan.preparing_threads
    params:
        python=plan.python,
        job=plan.tokenizer_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.train_tokenizer {params.job:q} 2> {log}"


rule encode:
    """Make a held-out split, or the first dataset_size usable training rows, ready for the model."""
    input:
        EXPERIMENT.corpus,
        EXPERIMENT.tokenizer,
        plan.held_out_for_pool,
    output:
        directory(EXPERIMENT.encoded("{part}")),
    log:
        EXPERIMENT.log("encode_{part}"),
    wildcard_constraints:
        part=rf"validation|test|test_[\w-]+|size_(?:{SIZE_PATTERN})",
    conda:
        "../envs/environment.yaml"
    threads: plan.preparing_threads
    params:
        python=plan.python,
        job=plan.encode_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.encode {params.job:q} 2> {log}"


rule sample:
    """Pick percent_sample of those rows. For one seed, smaller samples lie inside larger ones."""
    input:
        EXPERIMENT.encoded(paths.pool_part("{dataset_size}")),
    output:
        POINT.sample_ids,
        POINT.sample_rows,
    log:
        POINT.log("sample"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.sample_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.sample {params.job:q} 2> {log}"


rule audit:
    """Account for every row that was read."""
    input:
        EXPERIMENT.corpus,
        plan.encoded_parts,
    output:
        EXPERIMENT.audit,
        EXPERIMENT.rejected,
    log:
        EXPERIMENT.log("audit"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        python=plan.python,
        job=plan.audit_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.audit {params.job:q} 2> {log}"
