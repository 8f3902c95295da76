"""Make one part of the corpus ready for the model."""

from snaketune.data.prepare.parts import encode_part
from snaketune.pipeline.jobs import EncodeJob
from snaketune.steps._entry import run_step
from snaketune.tasks import load_encoder


def encode(job: EncodeJob) -> None:
    encode_part(job, load_encoder(job.task, job.paths.tokenizer))


if __name__ == "__main__":
    run_step(encode)
