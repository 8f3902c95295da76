"""The real command on a machine that seems to have two GPUs, from the corpus to MLflow."""

import json

import pytest

from tests.project import corpora
from tests.stand_in_gpu import machine_with_gpus
from tests.tiny import experiment
from tests.workflow.observing import point_runs

POINT = "size_{}/percent_100/seed_0"


@pytest.fixture
def with_gpus(tmp_path_factory, monkeypatch):
    def install(**cards):
        for name, value in machine_with_gpus(tmp_path_factory.mktemp("machine") / "site", **cards).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install


def run_of(project, name, size="all"):
    return json.loads((project.root / "results" / name / POINT.format(size) / "run.json").read_text())


def test_a_card_with_bf16_and_one_without_agree_on_fp16(project, with_gpus):
    settings = experiment("causal_lm", train={"precision": "auto", "dropout": 0, "steps": 8, "learning_rate": 5e-3})
    expected = project.prepare(settings, "cpu").but(precision="fp32").train().outcome["validation"]["loss"]
    project.configure(tiny=settings)
    with_gpus(have_bf16=(True, False))
    project.snakemake(f"results/tiny/{POINT.format('all')}/run.json", gpus=2)
    run = run_of(project, "tiny")
    assert (run["precision"], run["hardware"]["device"], run["hardware"]["ranks"]) == ("fp16", "stand-in GPU", 2)
    assert run["validation"]["loss"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "corpus", "model"),
    [
        ("speech_seq2seq", "speech/kerstin-de", "openai/whisper-tiny"),
        ("speech_ctc", "speech/kerstin-de", "facebook/wav2vec2-base-960h"),
        ("masked_lm", "text/deu_news_2020_30K", "FacebookAI/roberta-base"),
        ("causal_lm", "text/deu_news_2020_30K", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
def test_real_checkpoints_and_corpora(project, with_gpus, task, corpus, model):
    data = {"source": str(corpora() / corpus), "validation_size": 2, "test_size": 4}
    data |= {"language": "de"} if "speech" in task else {}
    # In fp32, since a CPU that lacks half precision takes minutes a step to imitate it.
    train = {"steps": 2, "batch_size": 4, "precision": "fp32", "eval_steps": 2}
    project.configure(real={"task": task, "data": data, "model": model, "train": train, "dataset_size": 8})
    with_gpus(memory_bytes=40 << 30)
    output = project.snakemake(gpus=2)
    run = run_of(project, "real", 8)
    assert (run["hardware"]["device"], run["hardware"]["ranks"], run["fast_path"]) == ("stand-in GPU", 2, True)
    assert "fast path" not in output
    assert point_runs(project) == [("real", "0", "FINISHED", []), ("real", "1", "FINISHED", [1, 2])]
    print((project.root / "results/summary.csv").read_text())
