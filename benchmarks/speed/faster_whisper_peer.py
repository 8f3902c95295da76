"""faster-whisper on the same test clips: greedy, without timestamps, and without its retries at other temperatures."""

import numpy as np
import torch

from benchmarks.speed.turns import Clock
from snaketune.config.experiment import Experiment
from snaketune.launch.budget import real_cores
from snaketune.serving.faster_whisper import convert
from snaketune.store.rows import Rows
from snaketune.utils.files import remove
from snaketune.workflow.paths import ExperimentPaths
from snaketune.workflow.prepared import pretrained_folder


def transcribe(clock: Clock, name: str, experiment: Experiment, compute_type: str) -> None:
    from faster_whisper import WhisperModel

    converted = ExperimentPaths(name).root / f"ctranslate2_{compute_type}"
    remove(converted)
    convert(pretrained_folder(ExperimentPaths(name)), converted)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = WhisperModel(str(converted), device, compute_type=compute_type, cpu_threads=real_cores())
    rows = Rows(ExperimentPaths(name).rows("test"))
    clips = [np.asarray(clip, np.float32) / 32768 for clip in rows.cells("audio", np.arange(len(rows)))]
    options = {"language": experiment.data.language, "beam_size": 1, "temperature": 0, "without_timestamps": True}
    clock.start()
    while True:
        for clip in clips:
            list(model.transcribe(clip, **options)[0])
        clock.count(len(clips))
        clock.step()
