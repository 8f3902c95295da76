rule choose_to_label:
    """List what to label next, with the champion's drafts."""
    input:
        plan.inputs("choose_to_label"),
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
        gpu=machine.scoring_gpus,
        gpu_jobs=machine.gpu_jobs,
        gpu_model=machine.gpu_model,
        slurm_partition=machine.partition,
        mem_mb=machine.memory_mb,
        runtime=machine.minutes,
        nodes=1,
    params:
        command=plan.command,
    shell:
        STEP
