"""Whether an experiment's model exists and can do its task, from its config files alone."""

from pathlib import Path

from transformers.utils import logging

from snaketune.config.experiment import Experiment
from snaketune.config.model import local_folder
from snaketune.data.download.pretrained import HubUnreachableError, config_files
from snaketune.labelling.teacher import checked_teacher
from snaketune.steps.download import as_of_teacher
from snaketune.tasks import task_module
from snaketune.tasks.speech.requirements import refuse_unusable_settings
from snaketune.utils.errors import UserError
from snaketune.workflow.adapter_folder import is_adapter
from snaketune.workflow.params import PseudoLabelParams, TokenizerParams


def check_model(name: str, experiment: Experiment, starts_from_experiment: bool) -> str | None:
    """Raises what the run would. Returns what could not be checked, and why."""
    model = experiment.model
    folder: Path | None = local_folder(model.pretrained)
    if model.trust_remote_code:
        return "the model, since that would run its code"
    if starts_from_experiment and not (folder and ((folder / "config.json").exists() or is_adapter(folder))):
        return "the model, which another experiment has yet to train"
    if model.pretrained:
        logging.disable_progress_bar()
        try:
            folder = config_files(model.pretrained, model.revision)
        except HubUnreachableError:
            return f"the model {model.pretrained}, since the Hub cannot be reached"
    logging.set_verbosity_error()  # It would warn of token ids that the tokenizer has yet to set.
    task_module(experiment.task, "prepare").checked_config(TokenizerParams.of(name, experiment), folder)
    refuse_unusable_settings(experiment, folder)
    return _check_teacher(name, experiment)


def _check_teacher(name: str, experiment: Experiment) -> str | None:
    if not (teacher := experiment.named_teacher):
        return None
    params = PseudoLabelParams.of(name, experiment)
    try:
        folder = config_files(teacher, params.pseudo_labels.revision)
    except HubUnreachableError:
        return f"the teacher {teacher}, since the Hub cannot be reached"
    except UserError as error:
        raise as_of_teacher(error) from error
    checked_teacher(params, folder)
    return None
