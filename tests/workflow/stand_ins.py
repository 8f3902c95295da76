"""Real Snakemake over the real rules, in about a second a run.

Snakemake is forked from the test and calls the steps in its own process. The ranks, the tokenizer, the page and MLflow
are stand-ins. A stand-in model's weights are a digest of all that a real training would have loaded.
"""

import hashlib
import itertools
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import traceback
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import snakemake.cli
import snakemake.utils
from snakemake.exceptions import WorkflowError
from snakemake.shell import shell

from snaketune import SNAKEFILE
from snaketune.cli import commands as cli
from snaketune.data.download import pretrained
from snaketune.planning import run
from snaketune.serving import predict
from snaketune.steps import main
from snaketune.store.rows import Rows
from snaketune.tasks.encoding import Encoded
from snaketune.tracking.state import Outcome, write_marker
from snaketune.utils.digests import digest_json
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, write_json
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import REPORT, WORTH, TrainingPaths, pool_part
from snaketune.workflow.rules import declared_rules
from snaketune.workflow.step import step_of

KILLED = 137
DIVERGING_RATE, BEST_RATE = 9.0, 3e-4
_IDS = pa.list_(pa.int32())


class Encoder:
    def __init__(self, task, folder):
        self.vocabulary = json.loads((folder / "vocab.json").read_text())

    def encode(self, rows, training):
        ids = [[self.vocabulary.get(word, 0) for word in text.split()] for text in rows["text"].to_pylist()]
        if "length" in rows.column_names:
            return Encoded({"labels": pa.array(ids, _IDS)}, {})
        nothing = pa.nulls(len(rows), _IDS)
        return Encoded({"input_ids": pa.array(ids, _IDS), "labels": nothing, "token_bytes": nothing}, {})


def write_tokenizer(preparation, folder):
    words = sorted({word for texts in preparation.texts() for text in texts for word in text.split()})
    write_json(folder / "vocab.json", {word: id_ for id_, word in enumerate(words, 1)})


def loaded_from(folder):
    """Like transformers, it takes an adapter that it finds there."""
    return (folder / "model.safetensors").read_text() + "adapted" * (folder / "adapter_config.json").exists()


def _content(row):
    """Gives what a model would learn from."""
    return [row["labels"], hashlib.md5(np.array(row["audio"])).hexdigest()] if "audio" in row else row["input_ids"]


def launch(request):
    params = request.params
    weights = request.weights and loaded_from(request.weights)
    loaded = [
        weights,
        (params.paths.tokenizer / "vocab.json").read_text(),
        params.model.config,
        params.model.max_length,
    ]
    (_train if isinstance(params, TrainParams) else _score)(request, loaded)


def _train(request, loaded):
    params, paths = request.params, TrainingPaths(request.folder)
    request.file.write_text("{}")
    rate = params.train.learning_rate
    if rate == DIVERGING_RATE or (str(rate) == os.environ.get("DIVERGES_AT") and not params.pilot_rows):
        paths.history.write_text(json.dumps({"step": 1, "loss": float("nan")}) + "\n")
        raise UserError("The loss is nan at step 1.")
    sample = Rows(params.paths.rows(pool_part(params.point.dataset_size))).take(
        np.load(params.paths.point(params.point).sample_rows)[: params.pilot_rows]
    )
    validation = Rows(params.paths.rows("validation"))
    held_out = sorted(map(_content, validation.take(range(len(validation))).to_pylist()))
    weights = digest_json(
        [loaded, list(map(_content, sample.to_pylist())), held_out, params.train.model_dump(), params.point.seed]
    )
    paths.history.write_text(json.dumps({"step": 1, "examples": len(sample), "loss": _number(weights)}) + "\n")
    paths.speed.write_text(json.dumps({"step": 1, "steps": 2, "seconds_left": 75}) + "\n")
    during_training()
    if not params.pilot_rows:
        with atomically(paths.model) as draft:
            write_json(draft / "config.json", {})
            write_json(draft / "tokenizer.json", {})
            (draft / "model.safetensors").write_text(weights + os.environ.get("NOISE", ""))
            if params.train.lora:
                (draft / "adapter").mkdir()
                (draft / "adapter/adapter_model.safetensors").write_text(weights)
    loss = 1 + abs(math.log(rate / BEST_RATE)) if params.pilot_rows else _number(weights)
    outcome = {
        "precision": "fp32",
        "steps": 1,
        "best_step": 1,
        "stopped_early": False,
        "train_seconds": 1.0,
        **({} if "AS_RELEASED" in os.environ else {"examples_seen": len(sample)}),
    }
    write_json(request.outcome, outcome | {"validation": {"loss": loss, params.metric: loss}})
    print(f"TRAINED {weights}", flush=True)


def _score(request, loaded):
    params = request.params
    request.folder.mkdir(exist_ok=True)
    for name, file in params.rows.items():
        rows = Rows(file)
        records = [
            _record(row, digest_json([loaded, _content(row), params.evaluate.stride, params.evaluate.precision]))
            for row in rows.take(range(len(rows))).to_pylist()
        ]
        pq.write_table(pa.Table.from_pylist(records), request.records(name))
    write_json(request.outcome, {"prompts": [], "seconds": 1.0})
    if params.is_validation:
        write_json(TrainingPaths(request.folder).model / "config.json", {})
        (TrainingPaths(request.folder).model / "model.safetensors").write_text(loaded[0])
    else:
        print(f"SCORED {params.point or 'baseline'}", flush=True)


def _record(row, digest):
    if "audio" not in row:
        return {"id": row["id"], "window": 0, "targets": 1, "correct": None, "bytes": 4, "loss": _number(digest)}
    heard = " ".join(word for word, digit in zip(row["text"].split(), digest, strict=False) if digit > "5").upper()
    clip = {"id": row["id"], "speaker": None, "seconds": 1.0, "reference": row["text"]}
    return clip | {"hypothesis": heard, "hit_length_cap": False}


def during_training():
    """For a test to replace."""


def _number(digest):
    return 1 + int(digest[:6], 16) / 16**6


def write_page(experiments):
    for results in experiments:
        scores = {str(result.point): result.metrics[result.scored["metric"]] for result in results.points}
        for file in (results.paths.curve, results.paths.forecast):
            write_json(file, scores) if scores else file.unlink(missing_ok=True)
    write_json(WORTH, {})
    write_json(REPORT, {results.name: results.left_out for results in experiments})


def log_nothing(params):
    folder = params.paths.scored_at(params.point) if hasattr(params, "point") else params.paths
    write_marker(folder.mlflow, Outcome("nothing to log"))


def _replacements():
    versions = {"package_versions": lambda: {"snaketune": "0"}}
    return {
        "data.prepare.tokenizer": {
            "task_module": lambda *_: SimpleNamespace(write_tokenizer=write_tokenizer),
            "LANGUAGE_MODELS": (),
            "check_later_settings": lambda _: None,
        },
        "tasks": {"check_decoding": lambda *_: None},
        "data.prepare.parts": {"load_encoder": Encoder},
        "tuning.cached_training": {"launch": launch, **versions},
        "tuning.trials": {"first_rate": lambda _: 1e-4, "examples_by_row": lambda _, rows: np.ones(len(rows), int)},
        "scoring.test_sets": {"launch": launch, "write_score_warnings": lambda *_: None, **versions},
        "scoring.untouched": {"launch": launch},
        "report.render.page": {"write_page": write_page},
        "report.lock_files": {"distributions": list},
        "tracking.points": {"log_mlflow": log_nothing},
        "tracking.experiment": {"log_experiment": log_nothing},
    }


def install():
    """Only in a forked process."""
    for module, replacements in _replacements().items():
        vars(import_module(f"snaketune.{module}")).update(replacements)
    run.start_mirror = run.start_fork_server = lambda _: None
    pretrained.require_whole_weights = cli.require_whole_weights = lambda _: None
    predict.predictions = lambda folder, *_: [f"HEARD {loaded_from(folder)}"]
    run.summary_table = lambda *_: ""


def _shell(cls, command, *arguments, **context):
    """The rule's command, as a call."""
    words = shlex.split(command := snakemake.utils.format(command, stepout=2))
    if "snaketune.steps." not in command:
        return subprocess.run(command, shell=True, check=True)
    sys.argv = words[words.index("snaketune.steps.main") : -2]
    Path(words[-1]).touch()
    print(f"RAN {sys.argv[1]} {sys.argv[-1]}", flush=True)
    try:
        main.main()
    except SystemExit as error:
        raise WorkflowError(f"exit {error.code}") from None
    return None


def forked(folder, work, kill_at=None, environment=()):
    """Returns the exit status and the output. `kill_at` counts the files that were put in place."""
    _warm_up()
    with tempfile.TemporaryFile("w+") as output:
        if not (pid := os.fork()):
            status = 1
            try:
                for stream in (1, 2):
                    os.dup2(output.fileno(), stream)
                sys.stdout, sys.stderr = (open(stream, "w", buffering=1, closefd=False) for stream in (1, 2))  # noqa: SIM115
                os.chdir(folder)
                os.environ.update(environment)
                install()
                _die_at(kill_at)
                work()
                status = 0
            except SystemExit as error:
                status = error.code if isinstance(error.code, int) else print(error.code) or 1
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        output.seek(0)
        return status, output.read()


def _die_at(count):
    replace, calls = Path.replace, itertools.count(1)

    def replace_or_die(source, target):
        if next(calls) == count:
            os._exit(KILLED)
        return replace(source, target)

    Path.replace = replace_or_die


@cache
def snakemake_run(*arguments):
    """What to call in the fork. Parsing the arguments is a quarter of a run, so it is done once, and here."""
    parser, parsed = snakemake.cli.parse_args(["-s", str(SNAKEFILE), *arguments, "--cores", "1", "--latency-wait", "0"])

    def run_snakemake():
        shell.__new__, sys.argv = _shell, ["snakemake", *arguments]
        sys.exit(0 if snakemake.cli.args_to_api(parsed, parser) else 1)

    return run_snakemake


def run_snaketune(*arguments):
    sys.argv = ["snaketune", *arguments]
    cli.main()


@cache
def _warm_up():
    """What each fork would otherwise import."""
    for stage, _ in declared_rules():
        resolve_name(step_of(stage).run)
    for module in ("download.fetch", "download.pretrained"):
        import_module(f"snaketune.data.{module}")
    for module in (
        "filelock",
        "pandas",
        "snakemake.executors.local",
        "snakemake.workflow",
        "requests",
        "pyarrow.dataset",
        "pyarrow.pandas_compat",
    ):
        import_module(module)
