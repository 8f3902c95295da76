"""Bring the corpus or the pretrained model. No later rule needs the network."""

from snaketune.data.source_state import local_checkpoint, record_checkpoint
from snaketune.pipeline.jobs import DownloadCorpusJob, DownloadModelJob
from snaketune.steps._entry import run_step


def download(job: DownloadCorpusJob | DownloadModelJob) -> None:
    if isinstance(job, DownloadCorpusJob):
        from snaketune.data.download.fetch import fetch_corpus

        fetch_corpus(job)
    else:
        from snaketune.data.download.pretrained import fetch_model

        if folder := local_checkpoint(job):
            record_checkpoint(job.paths.sources("download_model"), folder)
        fetch_model(job)


if __name__ == "__main__":
    run_step(download)
