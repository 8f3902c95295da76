rule export:
    """Export every Whisper point, and an untouched model that is the champion. Not part of the default target."""
    input:
        # A function, so that only a run that asks for this rule reads the results.
        lambda _: plan.exports(),


rule export_model:
    """Convert Whisper for faster-whisper, and check the result against the original's error rate."""
    input:
        plan.inputs("export"),
    output:
        directory(POINT.export),
        POINT.receipt("export"),
    log:
        POINT.log("export"),
    conda:
        "../envs/environment.yaml"
    threads: plan.preparing_threads
    resources:
        **NO_GPU,
    params:
        python=plan.python,
        job=plan.job("export"),
    shell:
        "exec {params.python:q} -m snaketune.steps.export {params.job:q} 2> {log}"


use rule export_model as export_baseline with:
    output:
        directory(EXPERIMENT.baseline.export),
        EXPERIMENT.baseline.receipt("export"),
    log:
        EXPERIMENT.baseline.log("export"),
