rule find_suspects:
    """Rank the training clips by how badly audio and transcript agree."""
    input:
        EXPERIMENT.receipt("download_model"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        EXPERIMENT.receipt("encode_validation"),
        RECEIPTS_OF.encoded_pools,
        plan.if_outdated("find_suspects"),
    output:
        EXPERIMENT.suspects,
        receipt=EXPERIMENT.receipt("find_suspects"),
    log:
        EXPERIMENT.log("find_suspects"),
    conda:
        "../envs/environment.yaml"
    threads: machine.scoring_threads
    resources:
        **machine.of_gpu_job(machine.scoring_gpus),
    params:
        command=plan.command,
    shell:
        STEP
