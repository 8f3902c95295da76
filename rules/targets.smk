rule export:
    """Export every Whisper point, and an untouched model that is the champion."""
    input:
        # A function, so that only a run that asks for this rule reads the results.
        lambda _: plan.exports() or plan.nothing_for("export", "it converts Whisper for faster-whisper"),


rule suspects:
    """Look for wrong labels in every speech experiment."""
    input:
        lambda _: plan.suspects() or plan.nothing_for("suspects", "it needs speech to train on"),


rule to_label:
    """List what to label next for every experiment that has unlabelled rows."""
    input:
        lambda _: plan.lists_to_label() or plan.nothing_for("to_label", "it needs data.unlabelled"),


for name in sorted(plan.rule_names.asked_for):

    rule:
        name:
            name
        input:
            lambda _, name=name: plan.every_job_of(name) or plan.nothing_for(name, "no experiment needs it"),


rule written_beside:
    """Let a file be a target that only some studies have, so that its job cannot declare it."""
    input:
        plan.writer_of,
    output:
        update(EXPERIMENT.root / "{file}"),
    log:
        EXPERIMENT.log("asked_for/{file}"),
    wildcard_constraints:
        file=r"curve\.svg|forecast\.json|(?:classes|groups|trials)\.csv|(?:baseline|size_).*/(?:predictions\.csv|scores\.parquet)",
    localrule: True
    conda:
        "../envs/environment.yaml"
    shell:
        "test -e {output:q} || {{ echo This study has no {output:q}. | tee {log:q} >&2; exit 1; }}"
