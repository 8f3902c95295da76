rule train:
    """Train one point. Checkpoints live in the cache, which is no output, so that they outlive a failure."""
    name:
        plan.rule_names.for_one_job("train")
    input:
        POINT.receipt("sample"),
        EXPERIMENT.receipt("encode_size_{dataset_size}"),
        EXPERIMENT.receipt("encode_validation"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        EXPERIMENT.receipt("download_model"),
        RECEIPTS_OF.model_labels,
        plan.if_outdated("train"),
    output:
        directory(POINT.published.model),
        POINT.published.run,
        POINT.published.history,
        receipt=POINT.receipt("train"),
    log:
        POINT.log("train"),
    priority: machine.small_points_first
    conda:
        "../envs/environment.yaml"
    threads: machine.training_threads
    resources:
        **machine.of_gpu_job(machine.training_gpus),
    params:
        command=plan.command,
    shell:
        STEP
