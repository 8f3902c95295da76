import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from safetensors.torch import load_file, save_file
from transformers import pipeline

from snaketune.cli import commands as cli
from snaketune.serving import hand_over
from snaketune.tasks.speech.transcriber import within_duration
from snaketune.utils.files import read_json, write_json
from snaketune.utils.weight_files import CHAT_FILE
from snaketune.workflow.paths import ExperimentPaths
from tests.chat import build_checkpoint, chat_experiment, messages
from tests.project import Project
from tests.speech_models import BUILDERS, speech_experiment
from tests.tiny import FURTHER_TASKS, TASKS, experiment
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
POINT = PATHS.point_at("all", "100", "0")
LEARNING = {"steps": 30, "learning_rate": 1e-2}
BRIEFLY = {"steps": 8, "learning_rate": 3e-3}  # Later, some tiny models write only blanks or spaces.
CHAT_LORA = {"lora": {"modules": ["q_proj", "v_proj", "down_proj", "lm_head"]}, "steps": 40, "learning_rate": 1e-2}
PROMPTS = {
    "causal_lm": ["1 2 3", "40 42", "7 10 13 16"],
    "masked_lm": ["bär <mask> eule", "<mask> dach", "igel <mask>"],
}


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


def plain_answers(folder, questions):
    """Asks each exported model in `folder` its questions, in one process that cannot import snaketune."""
    write_json(folder / "questions.json", questions)
    command = [sys.executable, "-I", Path(__file__).with_name("without_snaketune.py"), folder]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def scored_cases(kind):
    """Gives what the champion was asked and what it answered, from the files that users read."""
    folder = Path(read_json(PATHS.forecast)["champion"]).parent
    if kind in PROMPTS:
        outputs = [each["outputs"] for each in read_json(folder / POINT.scored.name)["prompts"]]
        return [
            (text, own[:1] if kind == "masked_lm" else own[0]) for text, own in zip(PROMPTS[kind], outputs, strict=True)
        ]
    scored = {row["id"]: row["hypothesis"] for row in reversed(rows_of(folder / "predictions.csv"))}
    if kind in BUILDERS or "speech" in kind:
        return [({"samples": soundfile.read(f"materials/speech/{name}")[0].tolist()}, scored[name]) for name in scored]
    column = "text" if kind == "text_classification" else "prompt"
    asked = {row["id"]: row[column] for row in reversed(rows_of(PATHS.test_list))}
    if kind == "chat":
        asked = {name: json.loads(text) if text[0] == "[" else messages(text) for name, text in asked.items()}
    return [(asked[name], scored[name]) for name in scored]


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
    study(chat_experiment(build_checkpoint("llama"), train=CHAT_LORA, evaluate={"exact_match": True}))
    assert (POINT.model / "adapter_config.json").exists()
    assert re.search(r"for (\d+) of \1 test rows", run("export", NAME, "out"))
    Path("checkpoint").rename("gone")
    chats, scored = zip(*scored_cases("chat"), strict=True)
    assert plain_answers(Path(), {"out": chats}) == {"out": list(scored)} and len(set(scored)) > 1
    [reply] = pipeline("text-generation", "out")(chats[0])
    assert reply["generated_text"][-1]["content"].strip() == scored[0]


@pytest.mark.slow
@pytest.mark.promise
def test_every_exported_folder_gives_the_scored_answers_without_snaketune(run, materials, tmp_path, monkeypatch):
    exported, cases = tmp_path / "exported", {}
    for kind in [*TASKS, *FURTHER_TASKS, *BUILDERS, "chat"]:
        project = Project(tmp_path / kind, materials)
        monkeypatch.chdir(project.root)
        if kind == "chat":
            settings = chat_experiment(build_checkpoint("llama"), train=CHAT_LORA, evaluate={"exact_match": True})
        else:
            build = speech_experiment if kind in BUILDERS else experiment
            train = BRIEFLY if kind in ("speech_ctc", "parakeet", "masked_lm") else LEARNING
            settings = build(kind, train=train, evaluate={"prompts": PROMPTS.get(kind, [])})
        if kind == "speech_ctc":  # Without a vocabulary it has no baseline, so the model with a new head is exported.
            shutil.copytree("materials/wav2vec2", "headless", ignore=shutil.ignore_patterns("*token*", "vocab.json"))
            settings["model"]["pretrained"] = "headless"
        project.configure(**{NAME: settings})
        InProcess(monkeypatch).make(settings, "report")
        run("export", NAME, exported / kind)
        cases[kind] = scored_cases(kind)
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(project.root)
    answers = plain_answers(exported, {kind: [asked for asked, _ in own] for kind, own in cases.items()})
    for kind in ("speech_seq2seq", "moonshine", "canary", "qwen3_asr"):  # Scoring cuts a loop, and the card does not.
        seconds = [len(asked["samples"]) / 16_000 for asked, _ in cases[kind]]
        answers[kind] = list(map(within_duration, answers[kind], seconds))
    write_json(exported / "scored.json", scored := {kind: [answer for _, answer in own] for kind, own in cases.items()})
    assert answers == scored
    assert [kind for kind, own in scored.items() if not any(np.ravel(own))] == []


@pytest.mark.parametrize(
    ("precision", "different", "is_written"),
    [("fp32", 1, True), ("fp32", 2, False), ("bf16", 5, True), ("bf16", 6, False)],
)
def test_more_answers_may_differ_from_scores_made_in_16_bits(study, run, monkeypatch, precision, different, is_written):
    study(experiment("text_classification", evaluate={"precision": precision}))
    verdicts = iter([False] * different + [True] * 7)
    monkeypatch.setattr(hand_over, "_agree", lambda *_: next(verdicts))
    if is_written:
        ending = ", which were scored with precision: bf16." if precision == "bf16" else "."
        assert f"for {7 - different} of 7 test rows{ending}" in run("export", NAME, "out")
    else:
        with pytest.raises(SystemExit, match=f"for {7 - different} of 7 test rows only"):
            run("export", NAME, "out")
    assert Path("out").exists() == is_written


def test_a_folder_into_which_something_was_put_meanwhile_is_not_replaced(study, run, monkeypatch):
    study(experiment("text_classification"))
    Path("out").mkdir()
    monkeypatch.setattr(hand_over, "follow_umask", lambda _: Path("out/notes.txt").write_text("mine"))
    with pytest.raises(SystemExit, match="not empty"):
        run("export", NAME, "out")
    assert [*Path().glob("*out*"), *Path("out").iterdir()] == [Path("out"), Path("out/notes.txt")]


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
