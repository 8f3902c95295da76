rule evaluate:
    """Score a trained model on the test sets."""
    input:
        POINT.published.model,
        POINT.published.run,
        plan.test_sets,
    output:
        POINT.metrics,
        POINT.scored,
    log:
        POINT.log("evaluate"),
    # Before the next training, so that results come in as the sweep goes.
    priority: 1
    conda:
        "../envs/environment.yaml"
    threads: plan.scoring_threads
    resources:
        gpu=plan.scoring_gpus,
        mem_mb=plan.memory_mb,
        runtime=plan.minutes,
        nodes=1,
    params:
        python=plan.python,
        job=plan.evaluate_job,
        runtime=plan.scoring_runtime,
    shell:
        "exec {params.python:q} -m snaketune.steps.evaluate {params.job:q} {params.runtime:q} 2> {log}"


use rule evaluate as evaluate_baseline with:
    input:
        EXPERIMENT.download("model"),
        EXPERIMENT.tokenizer,
        plan.test_sets,
    output:
        EXPERIMENT.baseline.metrics,
        EXPERIMENT.baseline.scored,
    log:
        EXPERIMENT.baseline.log("evaluate"),
