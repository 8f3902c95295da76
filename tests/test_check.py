import http.server
import json
import re
import subprocess
import sys
import threading
from argparse import Namespace
from pathlib import Path

import pytest
import yaml

from snaketune.cli import commands as cli
from snaketune.cli.check.estimate import makespan
from snaketune.utils.errors import UserError
from tests.tiny import experiment

COMMAND = [sys.executable, "-c", "from snaketune.cli import main; main()", "check"]
SIZES = {"dataset_size": 1000, "percent_sample": [0.25, 0.5, 1]}


@pytest.fixture
def check(project, capsys):
    def check(settings):
        project.configure(tiny=settings)
        cli.check(Namespace(configfile=[], directory=Path(), estimate=False, gpus=None, cores=None))
        return capsys.readouterr().out

    return check


def changed(task, **sections):
    settings = experiment(task)
    return settings | {name: settings.get(name, {}) | values for name, values in sections.items()}


@pytest.mark.parametrize("task", ["speech_seq2seq", "speech_ctc", "masked_lm", "causal_lm"])
def test_a_sound_study_is_listed_without_warnings(check, task):
    output = check(changed(task, data={"test_size": 500}, train={"steps": 20, "epochs": None}) | SIZES)
    assert "  size 1000, 25%, seed 0: 250 rows\n" in output
    assert "The config is valid" in output and "Warning" not in output and "Not checked" not in output


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (changed("speech_ctc", model=experiment("speech_seq2seq")["model"]), "is a whisper model. speech_ctc takes"),
        (changed("speech_seq2seq", model=experiment("speech_ctc")["model"]), "speech_seq2seq takes Whisper"),
        (changed("speech_seq2seq", data={"language": "germann"}), 'no token for the language "germann"'),
        (changed("causal_lm", model={"architecture": "gtp2"}), "has no gtp2 for causal_lm. Did you mean gpt2"),
        (changed("causal_lm", model={"config": {"n_layers": 2}}), "n_layers is not a setting"),
        (changed("causal_lm", train={"learning_rate": 5e5}), "500000 would wreck the model.*Did you mean 5e-5"),
    ],
)
def test_what_the_run_would_refuse_is_refused(check, settings, message):
    with pytest.raises(UserError, match=f"experiments.tiny: .*{message}"):
        check(settings)


def test_an_absurd_rate_among_others_is_a_trial_like_any(check):
    assert "is valid" in check(changed("causal_lm", train={"learning_rate": [1e-3, 10]}))


def test_a_study_that_cannot_answer_is_told_why(check):
    train = {"steps": None, "epochs": 1, "batch_size": 64}
    output = check(changed("causal_lm", data={"test_size": 30}, train=train) | {"dataset_size": [60, 1000]})
    assert "With 2 sizes there is no forecast" in output
    assert "(size 60, 100%, seed 0) trains for 1 step." in output
    assert "A test set of 30 rows" in output


class EmptyHub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_a_misspelt_model_is_refused_and_without_a_hub_is_said_to_be_unchecked(project, monkeypatch):
    project.configure(tiny=changed("speech_seq2seq", model={"pretrained": "someone/wisper"}))
    monkeypatch.setenv("HF_HUB_CACHE", str(project.root / "hub"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    with http.server.HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        refused = subprocess.run(COMMAND, capture_output=True, text=True, check=False)
        hub.shutdown()
    assert refused.returncode == 1 and "the Hub has no such model" in refused.stderr

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    unchecked = subprocess.run(COMMAND, capture_output=True, text=True, check=True).stdout
    assert "Not checked: the model someone/wisper, since the Hub cannot be reached." in unchecked


def test_the_estimate_counts_what_the_run_then_does(project):
    train = {"steps": None, "epochs": 2, "batch_size": [4, 8]}
    project.configure(tiny=changed("causal_lm", train=train) | {"percent_sample": [0.5, 1]})

    def table():
        output = subprocess.run([*COMMAND, "--estimate"], capture_output=True, text=True, check=True).stdout
        assert "Warning: With 2 sizes" in output and "training on" not in output
        return [line.replace(",", "").split() for line in re.findall(r"seed 0  (.*)", output)], output

    before, _ = table()
    assert not list(Path("results").rglob("*.safetensors"))
    project.snakemake("--until", "evaluate", "--config", "percent_sample=0.5")
    after, output = table()

    run = json.loads(Path("results/tiny/size_all/percent_50/seed_0/run.json").read_text())
    steps = sum(trial["steps"] for trial in run["trials"])
    assert before[0][:3] == [str(figure) for figure in (run["train_examples"], run["sample"]["tokens"], steps)]
    assert [row[3] == "done" for row in (*before, *after)] == [False, False, True, False]
    assert re.search(rf"to do +{after[1][2]} ", output)

    project.configure(tiny=changed("causal_lm", train=train | {"epochs": 3}) | {"percent_sample": [0.5, 0.75]})
    edited, _ = table()
    assert "done" not in edited[0]
    assert Path("results/tiny/size_all/percent_50/seed_0/metrics.json").exists()


def test_the_estimate_does_not_train_the_model_that_an_experiment_starts_from(project):
    child = experiment("causal_lm") | {"model": {"pretrained": "results/first/size_all/percent_100/seed_0/model"}}
    project.configure(first=experiment("causal_lm"), second=child)
    config = Path("config.yaml")
    config.write_text(json.dumps(yaml.safe_load(config.read_text()) | {"experiment": "second"}))
    output = subprocess.run([*COMMAND, "--estimate"], capture_output=True, text=True, check=True).stdout
    assert "second is left out" in output
    assert not list(Path().glob("results/**/*.safetensors"))


@pytest.mark.parametrize(
    ("jobs", "seconds"),
    [([(1, 1), (1, 2), (1, 8)], 9), ([(2, 1), (2, 2)], 3), ([(1, 5), (2, 1), (1, 2), (1, 2)], 8)],
)
def test_the_estimate_counts_the_time_in_which_a_device_idles(jobs, seconds):
    assert makespan(jobs, all_devices=2) == seconds
