"""Each shipped recipe, with only its source, model and sizes swapped; and the export, in real faster-whisper."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from snaketune import SNAKEFILE
from snaketune.config.load import merged
from tests.chat import build_checkpoint
from tests.tiny import WORDS, experiment, spoken, write_speech

pytestmark = pytest.mark.slow


def shrunk(settings):
    tiny = experiment(settings["task"])
    sizes = {"data": {"validation_size": 4, "test_size": 7}, "dataset_size": 20, "percent_sample": 1}
    sizes["train"] = {"max_epochs": 1}
    if "gpus" in settings:
        sizes["gpus"] = 2
    if "main_metric" in settings:
        return merged(settings, sizes) | {"model": build_checkpoint("qwen", "qwen3", torch.bfloat16)}
    if "tokenizer" in tiny:
        sizes |= {"tokenizer": tiny["tokenizer"]}
        tiny["model"]["max_length"] = 64  # room for the recipe's prompts
    settings = merged(settings, sizes) | {"model": tiny["model"]}
    settings["data"]["source"] = tiny["data"]["source"] if "pretrained" not in tiny["model"] else clips()
    return settings


def clips():
    """With the column that VoxPopuli has, and sentences long enough for the Vietnamese recipe's filter."""
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(list("aelu"), 11)) for _ in range(40)]
    waves = [spoken(" ".join(random.choice(WORDS, 4)), random) for _ in texts]
    manifest = Path(write_speech(Path("clips"), list(zip(texts, waves, strict=True))))
    manifest.write_text(manifest.read_text().replace("sentence", "raw_text", 1))
    return str(manifest)


@pytest.mark.parametrize("recipe", sorted(SNAKEFILE.parent.glob("recipes/*.yaml")), ids=lambda path: path.stem)
def test_a_recipe_runs(project, recipe):
    [(name, settings)] = yaml.safe_load(recipe.read_text())["experiments"].items()
    project.configure(**{name: shrunk(settings)})
    point = project.root / f"results/{name}/size_20/percent_100/seed_0"
    project.snakemake(str(point.relative_to(project.root) / "metrics.json"), gpus=2)
    metrics, run = (json.loads((point / file).read_text()) for file in ("metrics.json", "run.json"))
    assert (metrics["train_examples"], metrics["test_examples"]) == (20, 7)
    assert run["settings"]["train"]["learning_rate"] == run["search"]["learning_rate"]


@pytest.mark.parametrize("place", ["size_6/percent_100/seed_0", "baseline"])
def test_faster_whisper_transcribes_the_export_as_transformers_does(project, place):
    """With whisper-tiny from the Hub: faster-whisper knows only the real window and vocabulary."""
    import soundfile
    from faster_whisper import WhisperModel

    from tests.project import corpora

    data = {"source": str(corpora() / "speech/kerstin-de"), "validation_size": 1, "test_size": 6}
    model, train = {"pretrained": "openai/whisper-tiny"}, {"steps": 1, "learning_rate": 1e-5}
    project.configure(tiny=experiment("speech_seq2seq", data=data, model=model, train=train, dataset_size=6))
    project.snakemake("results/tiny/baseline/export" if place == "baseline" else "export")
    point = project.root / "results/tiny" / place
    check = json.loads((point / "export/check.json").read_text())
    assert check["padded"] == pytest.approx(check["original"], abs=0.01)
    with (point / "predictions.csv").open(encoding="utf-8") as file:
        row = next(csv.DictReader(file))
    wave = soundfile.read(next(Path(data["source"]).rglob(Path(row["id"]).name + "*")), dtype="float32")[0]
    wave = np.pad(wave, (0, 30 * 16_000 - len(wave)))
    exported = WhisperModel(str(point / "export"), compute_type="float32")
    segments, _ = exported.transcribe(wave, language="de", beam_size=1, without_timestamps=True)
    assert "".join(segment.text for segment in segments).strip() == row["hypothesis"]
