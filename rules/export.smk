rule export:
    """Export every Whisper point. Not part of the default target."""
    input:
        plan.exports(),


rule export_model:
    """Convert Whisper for faster-whisper, and check the result against the original's error rate."""
    input:
        POINT.published.model,
        POINT.scored,
        EXPERIMENT.encoded("test"),
    output:
        directory(POINT.export),
    log:
        POINT.log("export"),
    conda:
        "../envs/environment.yaml"
    threads: plan.preparing_threads
    params:
        python=plan.python,
        job=plan.evaluate_job,
    shell:
        "exec {params.python:q} -m snaketune.steps.export {params.job:q} 2> {log}"
