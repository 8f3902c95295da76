rule choose_to_label:
    """List what to label next, with the champion's drafts."""
    input:
        EXPERIMENT.receipt("download_model"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        EXPERIMENT.receipt("audit"),
        scores_of_experiment,
        plan.if_outdated("choose_to_label"),
    output:
        EXPERIMENT.to_label,
        EXPERIMENT.labelling_tasks,
        receipt=EXPERIMENT.receipt("choose_to_label"),
    log:
        EXPERIMENT.log("choose_to_label"),
    conda:
        "../envs/environment.yaml"
    threads: machine.scoring_threads
    resources:
        **machine.of_gpu_jobs,
        gpu=machine.scoring_gpus,
        mem_mb=machine.memory_mb,
        runtime=machine.minutes,
    params:
        command=plan.command,
    shell:
        STEP
