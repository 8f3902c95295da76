import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file, save_file
from transformers import pipeline

from snaketune.cli import commands as cli
from snaketune.utils.files import read_json
from snaketune.workflow.paths import CHAT_FILE, ExperimentPaths
from tests.chat import build_checkpoint, chat_experiment, messages
from tests.speech_models import BUILDERS, speech_experiment
from tests.tiny import FURTHER_TASKS, TASKS, experiment
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
POINT = PATHS.point_at("all", "100", "0")
LEARNING = {"steps": 30, "learning_rate": 1e-2}
PLAIN = """
import json, re, sys
sys.modules["snaketune"] = sys.modules["peft"] = None
code = re.search(r"```python\\n(.*?)```", open("out/README.md").read(), re.S)[1]
exec(code.replace("path/to/this/folder", "out"))
print(json.dumps([answer(each) for each in json.loads(sys.argv[1])]))
"""


@pytest.fixture
def run(project, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["snaketune", *map(str, arguments)])
        cli.main()
        return capsys.readouterr().out

    return run


@pytest.fixture
def study(project, monkeypatch):
    def study(settings):
        project.configure(**{NAME: settings})
        InProcess(monkeypatch).make(settings, "report")

    return study


def header_and_text(card):
    _, header, text = Path(card).read_text().split("---\n", 2)
    return yaml.safe_load(header), text


@pytest.mark.parametrize("task", TASKS + FURTHER_TASKS)
def test_every_task_is_handed_over_with_code_that_gives_the_scored_answers(study, run, task):
    study(experiment(task, train=LEARNING))
    said = run("export", NAME, "out")
    assert ("no scored answers" if task.endswith("_lm") else "scored answer for 7 of 7 test rows.") in said
    header, text = header_and_text("out/README.md")
    assert header.get("language") == (["de"] if "speech" in task else None)
    assert ("mask_share" in text, "speakers" in text) == (task == "masked_lm", False)
    if not task.endswith("_lm"):
        metric = read_json(POINT.scored)["metric"]
        ours, untouched = (read_json(each.metrics) for each in (POINT, PATHS.baseline))
        row = f"| {metric} | {ours[metric]:.4g} | {ours[f'{metric}_low']:.4g} to {ours[f'{metric}_high']:.4g} |"
        assert f"{row} {untouched[metric]:.4g} (" in text or "as it came" in text
    assert all(file.stat().st_nlink == 1 for file in Path("out").iterdir())


@pytest.mark.parametrize("family", BUILDERS)
def test_each_family_of_speech_models_goes_from_a_search_to_a_folder_that_predicts(study, run, family):
    train = {"steps": None, "epochs": "auto", "max_epochs": 2, "learning_rate": "auto"}
    study(speech_experiment(family, train=train))
    assert "7 of 7 test rows." in run("export", NAME, "out")
    folder = Path(read_json(PATHS.forecast)["champion"]).parent
    for row in rows_of(folder / "predictions.csv")[:2]:
        assert run("predict", "out", f"materials/speech/{row['id']}").split("\t")[1] == row["hypothesis"] + "\n"


def test_a_chat_adapter_is_merged_and_needs_neither_snaketune_nor_its_checkpoint(study, run):
    train = {"lora": {"modules": ["q_proj", "v_proj", "down_proj", "lm_head"]}, "steps": 40, "learning_rate": 1e-2}
    study(chat_experiment(build_checkpoint("llama"), train=train, evaluate={"exact_match": True}))
    assert (POINT.model / "adapter_config.json").exists()
    assert re.search(r"for (\d+) of \1 test rows", run("export", NAME, "out"))
    Path("checkpoint").rename("gone")
    scored = {row["id"]: row["hypothesis"] for row in reversed(rows_of(POINT.root / "predictions.csv"))}
    asked = {row["id"]: row["prompt"] for row in reversed(rows_of(PATHS.test_list))}
    chats = [json.loads(asked[name]) if asked[name][0] == "[" else messages(asked[name]) for name in scored]
    plain = subprocess.run([sys.executable, "-c", PLAIN, json.dumps(chats)], stdout=subprocess.PIPE, check=True)
    assert json.loads(plain.stdout) == list(scored.values()) and len(set(scored.values())) > 1
    [reply] = pipeline("text-generation", "out")(chats[0])
    assert reply["generated_text"][-1]["content"].strip() == next(iter(scored.values()))


def test_a_folder_that_gives_other_answers_is_not_written_and_none_is_overwritten(study, run, monkeypatch):
    def spoil(folder):
        weights = load_file(folder / "model.safetensors")
        save_file(weights | {name: -weights[name] for name in weights if "classifier" in name}, folder / "other")
        (folder / "other").replace(folder / "model.safetensors")

    study(experiment("text_classification"))
    with pytest.raises(SystemExit, match="Give a new or an empty folder"):
        run("export", NAME, "results")
    with pytest.raises(SystemExit, match="Did you mean"):
        run("export", "tinny", "out")
    monkeypatch.setattr("snaketune.serving.hand_over.follow_umask", spoil)
    with pytest.raises(SystemExit, match="for 0 of 7 test rows only, so nothing was written"):
        run("export", NAME, "out")
    assert not list(Path().glob("*out*"))


def test_an_untouched_champion_is_handed_over_as_that(study, run):
    study(experiment("speech_seq2seq", train={"learning_rate": 1e-12}))
    assert "7 of 7" in run("export", NAME, "out")
    text = header_and_text("out/README.md")[1]
    assert "The checkpoint as it came" in text and "## Training" not in text


def test_predict_takes_a_folder_of_clips_and_a_name_of_the_hub(run, monkeypatch):
    checkpoints = {"someone/ears": Path("materials/wav2vec2"), "someone/chat": Path(build_checkpoint("llama"))}
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: checkpoints[name])
    clips = sorted(map(str, Path("materials/speech").glob("*.wav")))
    assert run("predict", "someone/ears", "materials/speech") == run("predict", "materials/wav2vec2", *clips)
    replied = run("predict", "someone/chat", "sky")
    assert replied != run("predict", "checkpoint", "sky")
    Path("checkpoint", CHAT_FILE).write_text("{}")
    assert replied == run("predict", "checkpoint", "sky")
    with pytest.raises(SystemExit, match="holds no audio files"):
        run("predict", "someone/ears", "checkpoint")
    with pytest.raises(SystemExit, match="holds no model"):
        run("predict", "materials/typo", "sky")
