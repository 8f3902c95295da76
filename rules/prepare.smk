rule preprocess:
    """Read the corpus into one table, and fix its splits and the order of its training rows."""
    name:
        plan.rule_names.for_one_job("preprocess")
    input:
        EXPERIMENT.receipt("download_corpus"),
        plan.if_outdated("preprocess"),
    output:
        directory(EXPERIMENT.corpus),
        receipt=EXPERIMENT.receipt("preprocess"),
    log:
        EXPERIMENT.log("preprocess"),
    conda:
        "../envs/environment.yaml"
    resources:
        **NO_GPU,
    params:
        command=plan.command,
    shell:
        STEP


rule train_tokenizer:
    """Learn the tokenizer from the training text, or take the checkpoint's."""
    name:
        plan.rule_names.for_one_job("train_tokenizer")
    input:
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("download_model"),
        plan.if_outdated("train_tokenizer"),
    output:
        directory(EXPERIMENT.tokenizer),
        directory(EXPERIMENT.published_tokenizer),
        receipt=EXPERIMENT.receipt("train_tokenizer"),
    log:
        EXPERIMENT.log("train_tokenizer"),
    conda:
        "../envs/environment.yaml"
    threads: machine.preparing_threads
    resources:
        **NO_GPU,
    params:
        command=plan.command,
    shell:
        STEP


rule encode:
    """Make a held-out split, or the first dataset_size usable training rows, ready for the model."""
    name:
        plan.rule_names.for_one_job("encode")
    input:
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        RECEIPTS_OF.kept_out_of_part,
        plan.if_outdated("encode"),
    output:
        directory(EXPERIMENT.encoded("{part}")),
        receipt=EXPERIMENT.receipt("encode_{part}"),
    log:
        EXPERIMENT.log("encode_{part}"),
    wildcard_constraints:
        part=rf"always|validation|test|test_[\w-]+|size_(?:{SIZE_PATTERN})",
    priority: machine.small_pools_first
    conda:
        "../envs/environment.yaml"
    threads: machine.preparing_threads
    resources:
        **NO_GPU,
        in_order=machine.pools_in_order,
    params:
        command=plan.command,
    shell:
        STEP


rule sample:
    """Pick percent_sample of those rows. For one seed, smaller samples lie inside larger ones."""
    name:
        plan.rule_names.for_one_job("sample")
    input:
        EXPERIMENT.receipt("encode_size_{dataset_size}"),
        RECEIPTS_OF.corpus_if_grouped,
        plan.if_outdated("sample"),
    output:
        POINT.sample_ids,
        POINT.sample_rows,
        receipt=POINT.receipt("sample"),
    log:
        POINT.log("sample"),
    priority: machine.small_points_first
    localrule: True
    conda:
        "../envs/environment.yaml"
    resources:
        # One at a time, or a large point could be ready first, and take the GPUs.
        in_order=1,
    params:
        command=plan.command,
    shell:
        STEP


rule audit:
    """Account for every row that was read."""
    name:
        plan.rule_names.for_one_job("audit")
    input:
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        RECEIPTS_OF.encoded_parts,
        RECEIPTS_OF.encoded_test_sets,
        plan.if_outdated("audit"),
    output:
        EXPERIMENT.audit,
        EXPERIMENT.rejected,
        EXPERIMENT.splits,
        receipt=EXPERIMENT.receipt("audit"),
    log:
        EXPERIMENT.log("audit"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP
