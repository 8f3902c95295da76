"""One real run of all four tasks, and what later edits make Snakemake plan."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import chdir
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jiwer
import pytest
import yaml
from transformers import pipeline

from snaketune import SNAKEFILE
from snaketune.config.load import load_study, merged
from snaketune.serving.predict import predictions
from tests.project import Project
from tests.tiny import TASKS, experiment
from tests.workflow.observing import point_runs

POINT = "size_all/percent_100/seed_0"
STUDY = {
    "causal_lm": experiment("causal_lm", evaluate={"prompts": ["3 4"]}),
    "masked_lm": experiment("masked_lm", evaluate={"prompts": ["alle <mask> hell."]}),
    "speech_ctc": experiment("speech_ctc"),
    "speech_seq2seq": experiment("speech_seq2seq", train={"steps": 40, "learning_rate": 2e-2}),
}
STUDY["masked_lm"]["data"] |= {"source": "sentences.txt", "extra_tests": {"other": "other.txt"}}
STUDY = {name: settings | {"gpus": 1} for name, settings in STUDY.items()}
AFTERWARDS = {"summary", "report", "lock_config", "log_experiment", "all"}


@pytest.fixture(scope="module")
def finished(materials, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("study") / "a folder", materials)
    shutil.copy(materials / "sentences.txt", project.root)
    (project.root / "other.txt").write_text("".join(f"igel kahn dach eule hell {index}\n" for index in range(9)))
    handler = partial(SimpleHTTPRequestHandler, directory=materials)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            games = STUDY["causal_lm"]["data"]
            games["source"] = f"http://127.0.0.1:{server.server_port}/{Path(games['source']).name}"
            project.configure(**STUDY)
            project.snakemake("--until", "download", gpus=2)
            server.shutdown()
        patch.setenv("HF_HUB_OFFLINE", "1")
        project.output = project.snakemake(gpus=2)
    return project


@pytest.fixture
def study(finished):
    yield finished
    finished.configure(**STUDY)


def edit(study, name, **sections):
    study.configure(**STUDY | {name: merged(STUDY[name], sections)})


def jobs_of_points(study, *arguments, gpus=2):
    return sorted(params for params in study.planned(*arguments, gpus=gpus)[1] if params[0] not in AFTERWARDS)


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_person_watching_is_told_what_happens(study):
    assert study.output.count("No CUDA device is visible") == (not shutil.which("nvidia-smi"))
    assert "training on 79 of 79 rows" in study.output
    assert "step 4/4, loss " not in study.output
    assert "step 4/4, loss " in (study.root / f"results/causal_lm/{POINT}/logs/train.log").read_text()
    assert "The report: results/report.html" in study.output


@pytest.mark.parametrize("task", TASKS)
def test_the_files_agree_with_each_other(study, task):
    folder = study.root / "results" / task
    metrics, run = (json.loads((folder / POINT / name).read_text()) for name in ("metrics.json", "run.json"))
    audit = json.loads((folder / "data/audit.json").read_text())
    [row] = [
        r for r in rows(study.root / "results/summary.csv") if r["experiment"] == task and r["percent_sample"] != "0"
    ]
    metric = "wer" if "speech" in task else "perplexity"
    assert (row["metric"], float(row["value"])) == (metric, pytest.approx(metrics[metric]))
    assert float(row["low"]) <= metrics[metric] <= float(row["high"])
    assert len(rows(folder / POINT / "sample.csv")) == metrics["train_examples"] == run["train_examples"]
    assert metrics["test_examples"] == 7
    assert audit["read"] == audit["kept"] + sum(audit["filtered"].values()) + sum(audit["rejected"].values())
    assert run["settings"]["train"]["batch_size"] == 6
    assert f"| {metric} | {metrics[metric]:.4g} |" in (folder / POINT / "model/README.md").read_text()
    assert ("other_perplexity" in metrics) == (task == "masked_lm")
    assert not list(folder.glob("**/checkpoints"))


def test_mlflow_has_one_run_a_point_and_baseline(study):
    steps = {task: list(range(1, STUDY[task]["train"]["steps"] + 1)) for task in TASKS}
    expected = [(task, "1", "FINISHED", steps[task]) for task in TASKS]
    assert point_runs(study) == sorted(expected + [(task, "0", "FINISHED", []) for task in TASKS if "speech" in task])


@pytest.mark.parametrize("task", ["speech_ctc", "speech_seq2seq"])
@pytest.mark.parametrize("place", [POINT, "baseline"])
def test_speech_scores_equal_jiwers(study, task, place):
    folder = study.root / "results" / task / place
    table, metrics = rows(folder / "predictions.csv"), json.loads((folder / "metrics.json").read_text())
    texts = [[row[f"{side}_normalized"] for row in table] for side in ("reference", "hypothesis")]
    assert (metrics["wer"], metrics["cer"]) == pytest.approx((jiwer.wer(*texts), jiwer.cer(*texts)))
    manifest = {row["path"]: row["sentence"] for row in rows(study.root / "materials/speech/manifest.csv")}
    assert all(row["reference"] == manifest[row["id"]] for row in table)


def test_a_fresh_offline_pipeline_reproduces_the_scored_predictions(study):
    script = f"""
import csv, json, sys, soundfile
from transformers import pipeline
for task, options in [("speech_ctc", {{}}), ("speech_seq2seq", {{"generate_kwargs": {{"num_beams": 1}}}})]:
    recognize = pipeline("automatic-speech-recognition", f"results/{{task}}/{POINT}/model")
    for row in csv.DictReader(open(f"results/{{task}}/{POINT}/predictions.csv", encoding="utf-8")):
        wave = soundfile.read("materials/speech/" + row["id"], dtype="float32")[0]
        most = 10 + int(30 * len(wave) / 16_000) if options else None  # Whisper's loops are cut.
        print(json.dumps([recognize(wave, **options)["text"].strip()[:most].rstrip(), row["hypothesis"]]))
scored = lambda task: json.load(open(f"results/{{task}}/{POINT}/scored.json"))["prompts"][0]["outputs"]
guesses = pipeline("fill-mask", "results/masked_lm/{POINT}/model")("alle <mask> hell.")
print(json.dumps([[guess["token_str"].strip() for guess in guesses], scored("masked_lm")]))
generate = pipeline("text-generation", "results/causal_lm/{POINT}/model")
ids = generate("3 4", do_sample=False, max_new_tokens=14, return_tensors=True)[0]["generated_token_ids"]
print(json.dumps([[" ".join(map(str, ids))], scored("causal_lm")]))
assert "snaketune" not in sys.modules
"""
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=study.root, env=offline, text=True)
    pairs = [json.loads(line) for line in output.splitlines()]
    assert len(pairs) == 7 + 7 + 2
    assert [ours for ours, _ in pairs] == [scored for _, scored in pairs]


def test_predict_serves_every_task(study):
    with chdir(study.root):
        models = {task: study.root / "results" / task / POINT / "model" for task in TASKS}
        for task in ("speech_ctc", "speech_seq2seq"):
            row = rows(models[task].parent / "predictions.csv")[0]
            clip = f"materials/speech/{row['id']}"
            assert list(predictions(models[task], [clip], False)) == [f"{clip}\t{row['hypothesis']}"]
        [continued] = predictions(models["causal_lm"], ["3 4"], False)
        assert (continued.split()[:2], len(continued.split())) == (["3", "4"], 16)
        best = pipeline("fill-mask", str(models["masked_lm"]))("alle <mask>")[0]["token_str"].strip()
        assert next(predictions(models["masked_lm"], ["alle <mask>"], False)).startswith(f"alle <mask>\t{best} (")


def test_predict_takes_an_experiments_name_and_names_inputs_from_where_it_runs(study, tmp_path):
    summary = rows(study.root / "results/summary.csv")
    untouched, tuned = (float(row["validation"]) for row in summary if row["experiment"] == "speech_ctc")
    champion = POINT if tuned < untouched else "baseline"
    row = rows(study.root / "results/speech_ctc" / champion / "predictions.csv")[0]
    shutil.copy(study.root / "materials/speech" / row["id"], tmp_path / "clip.wav")

    def predict(*arguments):
        command = [sys.executable, "-c", "from snaketune.cli import main; main()", "predict", *arguments]
        return subprocess.run([*command, "--directory", study.root], cwd=tmp_path, capture_output=True, text=True)

    done = predict("speech_ctc", "clip.wav", "--format", "json")
    assert json.loads(done.stdout)["text"] == row["hypothesis"]
    assert f"results/speech_ctc/{champion}/model" in done.stderr
    assert "Did you mean speech_ctc?" in predict("speech_ctx", "clip.wav").stderr


def test_the_lock_file_is_the_same_study(study):
    locked = load_study([study.root / "results/config.lock.yaml"], {})
    assert locked == load_study([study.root / "config.yaml"], {})
    pins = (study.root / "results/packages.lock.txt").read_text().split()
    assert "torch==2.13.0" in pins
    assert not [pin for pin in pins if pin.startswith("snaketune==")]


def test_on_slurm_training_asks_for_a_gpu_memory_and_time_and_insists_on_cuda(study):
    edit(study, "causal_lm", train={"steps": 9}, gpus=None, slurm={"minutes": 77, "memory_gb": 5})
    output = study.snakemake("-n", "-p", "--profile", str(SNAKEFILE.parent / "profiles/slurm"), gpus=4)
    [resources] = re.findall(r"^rule train:\n(?:    .*\n)*?    resources: (.*)", output, flags=re.MULTILINE)
    assert {"gpu=1", "mem_mb=5000", "runtime=77"} <= set(resources.split(", "))
    assert re.search(r'steps\.main train .*"device": ?"cuda"', output)


def test_a_second_run_does_nothing(study):
    assert "Nothing to be done" in study.snakemake(gpus=2)


def test_a_new_learning_rate_reruns_training_onward_in_that_experiment_only(study):
    edit(study, "speech_ctc", train={"learning_rate": 2e-3})
    place = "experiment=speech_ctc, dataset_size=all, percent_sample=100, seed=0"
    assert jobs_of_points(study) == [("evaluate", place), ("log_mlflow", place), ("train", place)]


def test_a_new_percent_or_size_retrains_no_other_point(study):
    edit(study, "causal_lm", percent_sample=[0.5, 1], dataset_size=[40, "all"])
    assert [place for rule, place in jobs_of_points(study) if rule == "train"] == [
        f"experiment=causal_lm, dataset_size={size}, percent_sample={percent}, seed=0"
        for size, percent in [(40, 100), (40, 50), ("all", 50)]
    ]


def test_a_decoding_setting_reruns_no_training(study):
    edit(study, "speech_seq2seq", evaluate={"beams": 2})
    rules = [rule for rule, _ in jobs_of_points(study)]
    assert rules == ["evaluate", "evaluate_baseline", "log_mlflow", "log_mlflow_baseline"]


def test_hardware_pacing_comments_and_key_order_rerun_nothing(study):
    paced = {"train": {"micro_batch_size": 2, "save_steps": 1}, "gpus": None, "launcher": "ray", "device": "cpu"}
    study.configure(**{name: merged(settings, paced) for name, settings in STUDY.items()})
    config = study.root / "config.yaml"
    lines = json.dumps(yaml.safe_load(config.read_text()))
    config.write_text(
        "# A comment.\n" + json.dumps(json.loads(lines, object_pairs_hook=lambda pairs: dict(pairs[::-1])))
    )
    assert jobs_of_points(study, gpus=3) == []


def test_a_moved_project_only_mends_mlflow(study):
    moved = Project(study.root.rename(study.root.with_name("moved")))
    try:
        assert {rule for rule, _ in jobs_of_points(moved)} == {"log_mlflow", "log_mlflow_baseline"}
    finally:
        moved.root.rename(study.root)


def test_a_changed_corpus_reruns_from_preprocess_and_retrains_only_if_the_rows_changed(study):
    corpus, point = study.root / "sentences.txt", study.root / "results/masked_lm" / POINT
    lines = corpus.read_text(encoding="utf-8")
    corpus.write_text(lines + lines.splitlines()[0] + "\n", encoding="utf-8")  # a duplicate, which goes
    jobs = jobs_of_points(study)
    assert all("masked_lm" in place for _, place in jobs)
    assert {"preprocess", "train"} <= {rule for rule, _ in jobs} - {"download"}
    before = (point / "model/model.safetensors").stat().st_mtime_ns, point_runs(study)
    assert "not retrained" in study.snakemake("--config", "experiment=masked_lm", gpus=2)
    assert ((point / "model/model.safetensors").stat().st_mtime_ns, point_runs(study)) == before
    assert {row["experiment"] for row in rows(study.root / "results/summary.csv")} == set(TASKS)


def test_a_forced_training_is_really_done_again(study):
    model = f"results/causal_lm/{POINT}/model"
    before = (study.root / model / "model.safetensors").read_bytes()
    export = (study.root / model).with_name("export")
    export.mkdir()
    assert "training on 79 of 79 rows" in study.snakemake(model, "-R", "train", gpus=2)
    assert not export.exists()
    assert (study.root / model / "model.safetensors").read_bytes() == before
