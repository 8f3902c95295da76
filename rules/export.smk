rule export_model:
    """Convert Whisper for faster-whisper, and check the result against the original's error rate."""
    input:
        POINT.receipt("train"),
        POINT.receipt("evaluate"),
        EXPERIMENT.receipt("encode_test"),
        plan.if_outdated("export"),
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


rule export_baseline:
    """Do the same for the untouched checkpoint."""
    input:
        EXPERIMENT.baseline.receipt("validate"),
        EXPERIMENT.baseline.receipt("evaluate"),
        EXPERIMENT.receipt("encode_test"),
        plan.if_outdated("export"),
    output:
        directory(EXPERIMENT.baseline.export),
        receipt=EXPERIMENT.baseline.receipt("export"),
    log:
        EXPERIMENT.baseline.log("export"),
    conda:
        "../envs/environment.yaml"
    threads: machine.preparing_threads
    resources:
        **NO_GPU,
    params:
        command=plan.command,
    shell:
        STEP
