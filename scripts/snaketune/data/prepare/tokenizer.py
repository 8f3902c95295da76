"""Learn the tokenizer or take the checkpoint's, and check that it and the model suit the data and the task."""

from snaketune.config.base import LANGUAGE_MODELS
from snaketune.data.prepare.corpus import rows_of_each_split, training_texts
from snaketune.store.problems import write_warnings
from snaketune.tasks import check_decoding, task_module
from snaketune.tasks.model_checks import check_language_model, check_lora
from snaketune.tasks.preparation import Preparation
from snaketune.tasks.speech.requirements import refuse_unusable_settings
from snaketune.tasks.text.prepare import TextMetadata
from snaketune.utils.files import atomically, read_json, share
from snaketune.workflow.job import Job
from snaketune.workflow.params import TokenizerParams
from snaketune.workflow.prepared import pretrained_folder


def train_tokenizer(params: TokenizerParams) -> None:
    write_tokenizer(params)
    share(params.paths.tokenizer, params.paths.published_tokenizer)


def write_tokenizer(params: TokenizerParams) -> None:
    preparation = Preparation(
        params=params,
        checkpoint=pretrained_folder(params.paths),
        corpus=read_json(params.paths.corpus_facts),
        texts=lambda: training_texts(params.paths, params.tokenizer.max_rows),
        rows=lambda most: rows_of_each_split(params.paths, most),
    )
    with atomically(params.paths.tokenizer) as folder:
        folder.mkdir()
        config = task_module(params.task, "prepare").write_tokenizer(preparation, folder)
        if params.task in LANGUAGE_MODELS:
            check_language_model(params.task, config, params.model, TextMetadata.read(folder).max_length)
        write_warnings(folder, preparation.warnings)


def check_later_settings(job: Job) -> None:
    """Refuse now what would otherwise fail in a training, or after it."""
    experiment, checkpoint = job.experiment, pretrained_folder(job.paths)
    check_decoding(experiment.task, job.paths.tokenizer, experiment.evaluate)
    refuse_unusable_settings(experiment, checkpoint)
    if checkpoint and experiment.train.lora:
        check_lora(experiment.task, checkpoint, experiment.model, experiment.train.lora)


def preload() -> None:
    import transformers.modeling_utils  # noqa: F401
