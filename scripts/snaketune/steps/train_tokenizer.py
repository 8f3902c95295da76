"""Learn the tokenizer from the training text, or take the checkpoint's."""

from snaketune.data.prepare.corpus import training_texts
from snaketune.files import atomically, read_json
from snaketune.pipeline.jobs import TokenizerJob
from snaketune.pipeline.results import pretrained_folder
from snaketune.steps._entry import run_step
from snaketune.tasks import task_module
from snaketune.tasks.preparation import Preparation


def train_tokenizer(job: TokenizerJob) -> None:
    preparation = Preparation(
        job=job,
        checkpoint=pretrained_folder(job.paths),
        corpus=read_json(job.paths.corpus_facts),
        texts=lambda: training_texts(job.paths, job.tokenizer.max_rows),
    )
    with atomically(job.paths.tokenizer) as folder:
        folder.mkdir()
        task_module(job.task, "prepare").write_tokenizer(preparation, folder)


if __name__ == "__main__":
    run_step(train_tokenizer, TokenizerJob)
