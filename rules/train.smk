rule train:
    """Train one point. Checkpoints live in the cache, which is no output, so that they outlive a failure."""
    input:
        plan.inputs("train"),
    output:
        directory(POINT.published.model),
        POINT.published.run,
        POINT.published.history,
        POINT.receipt("train"),
    log:
        POINT.log("train"),
    priority: plan.small_points_first
    conda:
        "../envs/environment.yaml"
    threads: plan.training_threads
    resources:
        **plan.gpu_resources,
        gpu=plan.training_gpus,
        mem_mb=plan.memory_mb,
        runtime=plan.minutes,
    params:
        python=plan.python,
        job=plan.job("train"),
        runtime=plan.training_runtime,
    shell:
        "exec {params.python:q} -m snaketune.steps.train {params.job:q} {params.runtime:q} 2> {log}"
