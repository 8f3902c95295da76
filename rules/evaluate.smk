rule build_language_model:
    """Estimate the n-gram model with which CTC is decoded, or check a given one."""
    input:
        EXPERIMENT.receipt("download_text"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        plan.if_outdated("build_language_model"),
    output:
        directory(EXPERIMENT.built_language_model(None)),
        receipt=EXPERIMENT.receipt("build_language_model"),
    log:
        EXPERIMENT.log("build_language_model"),
    # Before any training, so that a fault in its text costs none.
    priority: 2
    conda:
        "../envs/environment.yaml"
    resources:
        **NO_GPU,
        mem_mb=machine.memory_mb,
        runtime=machine.minutes,
    params:
        command=plan.command,
    shell:
        STEP


rule sample_language_model:
    """Estimate an n-gram model from the transcripts of a point's sample."""
    input:
        POINT.receipt("sample"),
        EXPERIMENT.receipt("encode_size_{dataset_size}"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        plan.if_outdated("sample_language_model"),
    output:
        directory(POINT.built_language_model),
        receipt=POINT.receipt("sample_language_model"),
    log:
        POINT.log("sample_language_model"),
    priority: 2
    conda:
        "../envs/environment.yaml"
    resources:
        **NO_GPU,
        mem_mb=machine.memory_mb,
        runtime=machine.minutes,
    params:
        command=plan.command,
    shell:
        STEP


rule evaluate:
    """Score a trained model on the test sets."""
    name:
        plan.rule_names.for_one_job("evaluate")
    input:
        POINT.receipt("train"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        RECEIPTS_OF.encoded_test_sets,
        RECEIPTS_OF.ngram_model,
        plan.if_outdated("evaluate"),
    output:
        POINT.metrics,
        POINT.scored,
        receipt=POINT.receipt("evaluate"),
    log:
        POINT.log("evaluate"),
    # Before the next training, so that results come in as the sweep goes.
    priority: 1
    conda:
        "../envs/environment.yaml"
    threads: machine.scoring_threads
    resources:
        **machine.of_gpu_job(machine.scoring_gpus),
    params:
        command=plan.command,
    shell:
        STEP


rule evaluate_baseline:
    """Score the untouched checkpoint on the test sets."""
    name:
        plan.rule_names.for_one_job("evaluate_baseline")
    input:
        EXPERIMENT.receipt("download_model"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        RECEIPTS_OF.encoded_test_sets,
        RECEIPTS_OF.ngram_model,
        plan.if_outdated("evaluate"),
    output:
        EXPERIMENT.baseline.metrics,
        EXPERIMENT.baseline.scored,
        receipt=EXPERIMENT.baseline.receipt("evaluate"),
    log:
        EXPERIMENT.baseline.log("evaluate"),
    priority: 1
    conda:
        "../envs/environment.yaml"
    threads: machine.scoring_threads
    resources:
        **machine.of_gpu_job(machine.scoring_gpus),
    params:
        command=plan.command,
    shell:
        STEP


rule validate_baseline:
    """Score the untouched checkpoint on validation, where it competes with the points, and save it for use."""
    input:
        EXPERIMENT.receipt("download_model"),
        EXPERIMENT.receipt("train_tokenizer"),
        EXPERIMENT.receipt("encode_validation"),
        RECEIPTS_OF.tuned_ngram_search,
        plan.if_outdated("validate"),
    output:
        EXPERIMENT.baseline.validation_scores,
        EXPERIMENT.baseline.validation_records,
        directory(EXPERIMENT.baseline.model),
        receipt=EXPERIMENT.baseline.receipt("validate"),
    log:
        EXPERIMENT.baseline.log("validate"),
    priority: 1
    conda:
        "../envs/environment.yaml"
    threads: machine.scoring_threads
    resources:
        **machine.of_gpu_job(machine.scoring_gpus),
    params:
        command=plan.command,
    shell:
        STEP


rule recheck:
    """Confirm from the cache the points that are on disk but not in this run. It trains and decodes nothing."""
    input:
        EXPERIMENT.receipt("audit"),
        EXPERIMENT.receipt("download_model"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        plan.if_outdated("recheck"),
    output:
        receipt=EXPERIMENT.receipt("recheck"),
    log:
        EXPERIMENT.log("recheck"),
    localrule: True
    conda:
        "../envs/environment.yaml"
    params:
        command=plan.command,
    shell:
        STEP
