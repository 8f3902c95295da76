"""Learn the tokenizer or take the checkpoint's, and check that it and the model suit the data and the task."""

from snaketune.config.base import LANGUAGE_MODELS
from snaketune.data.prepare.corpus import rows_of_each_split, training_texts
from snaketune.doubts import write_doubts
from snaketune.files import atomically, read_json, share
from snaketune.pipeline.actions import Action
from snaketune.pipeline.jobs import TokenizerJob
from snaketune.pipeline.results import pretrained_folder
from snaketune.steps._entry import run_step
from snaketune.tasks import check_decoding, task_module
from snaketune.tasks.checks import check_language_model, check_lora
from snaketune.tasks.preparation import Preparation
from snaketune.tasks.text.prepare import TextMetadata


def train_tokenizer(job: TokenizerJob) -> None:
    preparation = Preparation(
        job=job,
        checkpoint=pretrained_folder(job.paths),
        corpus=read_json(job.paths.corpus_facts),
        texts=lambda: training_texts(job.paths, job.tokenizer.max_rows),
        rows=lambda most: rows_of_each_split(job.paths, most),
    )
    with atomically(job.paths.tokenizer) as folder:
        folder.mkdir()
        config = task_module(job.task, "prepare").write_tokenizer(preparation, folder)
        if job.task in LANGUAGE_MODELS:
            check_language_model(job.task, config, job.model, TextMetadata.read(folder).max_length)
        write_doubts(folder, preparation.doubts)
    share(job.paths.tokenizer, job.paths.published_tokenizer)


def check_later_settings(action: Action) -> None:
    """Refuse now what would otherwise fail in a training, or after it."""
    experiment, checkpoint = action.experiment, pretrained_folder(action.paths)
    check_decoding(experiment.task, action.paths.tokenizer, experiment.evaluate)
    if checkpoint and experiment.train.lora:
        check_lora(experiment.task, checkpoint, experiment.model, experiment.train.lora)


def preload() -> None:
    import transformers.modeling_utils  # noqa: F401


if __name__ == "__main__":
    run_step(train_tokenizer, after=check_later_settings)
