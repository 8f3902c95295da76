"""A setting that only training or scoring reads is refused before anything is trained."""

import pytest

from tests.tiny import experiment

IMPOSSIBLE = {
    "stride": (experiment("causal_lm", evaluate={"stride": 17}), "evaluate.stride is 17"),
    "prompts": (experiment("masked_lm", evaluate={"prompts": ["alle " * 30 + "<mask>"]}), "at most 24 tokens"),
    "lora": (experiment("speech_ctc", train={"lora": {"modules": ["query"]}}), "names no trainable layer"),
}


def test_each_is_refused_before_a_training_job_starts(project):
    project.configure(**{name: settings for name, (settings, _) in IMPOSSIBLE.items()})
    output = project.snakemake("--keep-going", succeeds=False)
    for _, message in IMPOSSIBLE.values():
        assert message in output
    assert not list(project.root.glob("results/*/size_*"))


@pytest.mark.slow
def test_a_later_edit_is_refused_before_the_next_training(project):
    project.configure(stride=experiment("causal_lm"))
    project.snakemake("--until", "sample")
    project.configure(stride=IMPOSSIBLE["stride"][0])
    output = project.snakemake(succeeds=False)
    assert IMPOSSIBLE["stride"][1] in output
    assert "training on" not in output
