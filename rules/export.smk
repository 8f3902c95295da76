rule export_model:
    """Convert Whisper for faster-whisper, and check the result against the original's error rate."""
    input:
        plan.inputs("export"),
    output:
        directory(POINT.export),
        receipt=POINT.receipt("export"),
    log:
        POINT.log("export"),
    conda:
        "../envs/environment.yaml"
    threads: machine.preparing_threads
    resources:
        **NO_GPU,
    params:
        command=plan.command,
    shell:
        STEP


use rule export_model as export_baseline with:
    output:
        directory(EXPERIMENT.baseline.export),
        receipt=EXPERIMENT.baseline.receipt("export"),
    log:
        EXPERIMENT.baseline.log("export"),
