"""The Ray launcher: `python -m snaketune.launch.ray_train REQUEST` runs the same worker under Ray Train."""

import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from snaketune.training.requests import RANK_PATIENCE_SECONDS, Request
from snaketune.training.worker import work
from snaketune.utils.console import start_logging
from snaketune.utils.errors import UserError, describe
from snaketune.utils.watchdog import end_with_owner


def offline_environment(home: Path) -> dict[str, str]:
    """Gives what keeps a local Ray from calling out, given an empty folder to be its home."""
    # Without this file Ray asks the clouds' metadata addresses where it runs, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\nmax_workers: 0\n")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it connects to a public address to learn its own
        "GLOO_SOCKET_IFNAME": "lo",
    }


def train_on_ray(request: Request, scratch: Path) -> None:
    runtime = request.runtime
    if not runtime.ray_address:
        os.environ.update(offline_environment(scratch))
    try:
        import ray
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer
    except ImportError as error:
        raise UserError("launcher: ray needs the extra `ray`: pip install 'ray[train]'") from error
    from snaketune.launch import ray_cluster

    if runtime.ray_address:
        ray.init(address=runtime.ray_address)
    else:
        cores = runtime.ranks * runtime.threads
        ray.init(address="local", num_cpus=cores, include_dashboard=False, _node_ip_address="127.0.0.1")
    signal.signal(signal.SIGTERM, lambda *_: _stop(request))  # After `init`, which sets a handler of its own.
    try:
        if runtime.device == "auto":
            runtime = runtime.model_copy(update={"device": ray_cluster.choose_device()})
        on_gpus = runtime.device == "cuda"
        each = {"CPU": runtime.threads} | ({"GPU": 1} if on_gpus else {})
        ray_cluster.require_room(runtime.ranks, each)
        TorchTrainer(
            _worker,
            train_loop_config={
                "request": request.model_copy(update={"runtime": runtime}).model_dump_json(),
                "directory": str(Path.cwd()),
            },
            scaling_config=ScalingConfig(num_workers=runtime.ranks, use_gpu=on_gpus, resources_per_worker=each),
            torch_config=ray_cluster.ReachableTorchConfig(timeout_s=RANK_PATIENCE_SECONDS),
            run_config=RunConfig(storage_path=str((request.folder / "ray").resolve())),
        ).fit()
    finally:
        ray.shutdown()


def _stop(request: Request) -> None:
    """Workers that train leave a checkpoint first."""
    if not request.running.exists():
        sys.exit("Stopped by a signal.")
    request.running.unlink()


def _worker(config: dict[str, Any]) -> None:
    directory = Path(config["directory"])
    if not directory.is_dir():
        raise UserError(f"A Ray node cannot see {directory}. All nodes need the project on shared storage.")
    os.chdir(directory)  # Ray starts its workers elsewhere.
    work(Request.model_validate_json(config["request"]))


def main() -> None:
    end_with_owner()
    request = Request.read(sys.argv[1])
    start_logging(request.params.label)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            train_on_ray(request, Path(scratch))
    except Exception as error:
        request.record_failure(describe(error))
        raise


if __name__ == "__main__":
    main()
