"""Write each test clip to a file of its own, as the models hear it: for segments, and for audio inside a table."""

import soundfile

from snaketune.files import atomically
from snaketune.pipeline.jobs import ExperimentJob
from snaketune.steps._entry import run_step
from snaketune.steps.list_test import scored_clips
from snaketune.store import SAMPLE_RATE, Rows


def copy_test_audio(job: ExperimentJob) -> None:
    rows = Rows(job.paths.rows("test"))
    with atomically(job.paths.test_audio) as folder:
        folder.mkdir()
        for row, name in enumerate(scored_clips(job.paths)["clip"].to_pylist()):
            soundfile.write(folder / name, rows.cells("audio", [row])[0], SAMPLE_RATE)


if __name__ == "__main__":
    run_step(copy_test_audio)
