"""Bring the corpus or the pretrained model. No later rule needs the network."""

import sys

from snaketune.pipeline.jobs import DownloadCorpusJob, DownloadModelJob
from snaketune.steps._entry import run_step

if __name__ == "__main__":
    if sys.argv[1:2] == ["model"]:
        from snaketune.data.download.pretrained import fetch_model

        del sys.argv[1]
        run_step(fetch_model, DownloadModelJob)
    else:
        from snaketune.data.download.fetch import fetch_corpus

        del sys.argv[1:2]
        run_step(fetch_corpus, DownloadCorpusJob)
