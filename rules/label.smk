rule choose_to_label:
    """List what to label next, with the champion's drafts."""
    input:
        EXPERIMENT.receipt("download_model"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        EXPERIMENT.receipt("audit"),
        RECEIPTS_OF.scores_of_experiment,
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
        **machine.of_gpu_job(machine.scoring_gpus),
    params:
        command=plan.command,
    shell:
        STEP


rule read_unlabelled:
    """Store the unlabelled rows that a model may label. None of them is, or is by a speaker who is, held out."""
    name:
        plan.rule_names.for_one_job("read_unlabelled")
    input:
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        EXPERIMENT.receipt("encode_validation"),
        RECEIPTS_OF.encoded_test_sets,
        plan.if_outdated("read_unlabelled"),
    output:
        directory(EXPERIMENT.unlabelled),
        receipt=EXPERIMENT.receipt("read_unlabelled"),
    log:
        EXPERIMENT.log("read_unlabelled"),
    priority: 2
    conda:
        "../envs/environment.yaml"
    resources:
        **NO_GPU,
    params:
        command=plan.command,
    shell:
        STEP


rule pseudo_label:
    """Have a named teacher label them, for all points. Its answers live in the cache, so that they outlive a failure."""
    name:
        plan.rule_names.for_one_job("pseudo_label")
    input:
        EXPERIMENT.receipt("read_unlabelled"),
        EXPERIMENT.receipt("download_teacher"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        plan.if_outdated("pseudo_label"),
    output:
        directory(EXPERIMENT.model_labelled(None)),
        receipt=EXPERIMENT.receipt("pseudo_label"),
    log:
        EXPERIMENT.log("pseudo_label"),
    # Before any training, so that a teacher who cannot do the task costs none.
    priority: 2
    conda:
        "../envs/environment.yaml"
    threads: machine.scoring_threads
    resources:
        **machine.of_gpu_job(machine.scoring_gpus),
    params:
        command=plan.command,
    shell:
        STEP


rule self_label:
    """Train a point without model-labelled rows, and have that model label them."""
    name:
        plan.rule_names.for_one_job("self_label")
    input:
        EXPERIMENT.receipt("read_unlabelled"),
        POINT.receipt("sample"),
        EXPERIMENT.receipt("encode_size_{dataset_size}"),
        EXPERIMENT.receipt("encode_validation"),
        EXPERIMENT.receipt("preprocess"),
        EXPERIMENT.receipt("train_tokenizer"),
        EXPERIMENT.receipt("download_model"),
        plan.if_outdated("self_label"),
    output:
        directory(POINT.model_labelled),
        receipt=POINT.receipt("self_label"),
    log:
        POINT.log("self_label"),
    priority: machine.small_points_first
    conda:
        "../envs/environment.yaml"
    threads: machine.training_threads
    resources:
        **machine.of_gpu_job(machine.training_gpus),
    params:
        command=plan.command,
    shell:
        STEP
