rule find_suspects:
    """Rank the training clips by how badly audio and transcript agree."""
    input:
        plan.inputs("find_suspects"),
    output:
        EXPERIMENT.suspects,
        receipt=EXPERIMENT.receipt("find_suspects"),
    log:
        EXPERIMENT.log("find_suspects"),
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
