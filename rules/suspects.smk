rule suspects:
    """Look for wrong labels in every speech experiment. Not part of the default target."""
    input:
        plan.suspects(),


rule find_suspects:
    """Rank the training clips by how badly audio and transcript agree."""
    input:
        plan.inputs("find_suspects"),
    output:
        EXPERIMENT.suspects,
        EXPERIMENT.receipt("find_suspects"),
    log:
        EXPERIMENT.log("find_suspects"),
    conda:
        "../envs/environment.yaml"
    threads: plan.scoring_threads
    resources:
        gpu=plan.scoring_gpus,
        gpu_jobs=plan.gpu_jobs,
        gpu_model=plan.gpu_model,
        slurm_partition=plan.partition,
        mem_mb=plan.memory_mb,
        runtime=plan.minutes,
        nodes=1,
    params:
        python=plan.python,
        job=plan.job("find_suspects"),
        runtime=plan.scoring_runtime,
    shell:
        "exec {params.python:q} -m snaketune.steps.find_suspects {params.job:q} {params.runtime:q} 2> {log}"
