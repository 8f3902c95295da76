"""Parakeet, Moonshine, Canary and Qwen3-ASR against their own processors, losses and `generate`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from tokenizers import Tokenizer

from snaketune.cli.check.models import check_model
from snaketune.config.experiment import Experiment
from snaketune.config.load import load_study
from snaketune.report.lock_files import lock_config
from snaketune.tasks import check_decoding, load_encoder
from snaketune.tasks.speech.model import waveforms
from snaketune.tasks.speech.transcriber import load_transcriber, within_duration
from snaketune.utils.errors import UserError
from snaketune.workflow.params import StudyParams
from snaketune.workflow.paths import CONFIG_LOCK
from tests.project import loss_of
from tests.speech_models import BUILDERS, speech_experiment
from tests.tiny import experiment
from tests.workflow.in_process import NAME, InProcess

LANGUAGES = {"canary": {"source_language": "de"}, "qwen3_asr": {"language": "de"}}


def plain_inputs(family, processor, wave):
    if family in LANGUAGES:
        return processor.apply_transcription_request(wave, **LANGUAGES[family])
    return processor(wave, sampling_rate=16_000, return_tensors="pt")


def plain_loss(family, model, processor, wave, text):
    """The sum over the transcript's tokens, from `labels` as each family's documentation makes them."""
    inputs = plain_inputs(family, processor, wave)
    ids = processor.tokenizer(text.lower()[:-1] if family == "parakeet" else text, add_special_tokens=False).input_ids
    ids += [2] * (family != "parakeet")
    labels = ids
    if family == "canary":
        prompt = inputs["decoder_input_ids"][0].tolist()
        inputs["decoder_input_ids"], labels = torch.tensor([prompt + ids[:-1]]), [-100] * (len(prompt) - 1) + ids
    elif family == "qwen3_asr":
        prompt = inputs.pop("input_ids")[0].tolist()
        inputs["input_ids"], labels = torch.tensor([prompt + ids]), [-100] * len(prompt) + ids
        del inputs["attention_mask"]
    return model(**inputs, labels=torch.tensor([labels])).loss.item() * len(ids), len(ids)


@pytest.mark.parametrize("family", BUILDERS)
def test_the_loss_and_the_transcripts_are_those_of_plain_transformers(project, family):
    prepared = project.prepare(speech_experiment(family, train={"dropout": 0}))
    auto = transformers.AutoModelForCTC if family == "parakeet" else transformers.AutoModelForSpeechSeq2Seq
    model, processor = auto.from_pretrained(family), transformers.AutoProcessor.from_pretrained(family)
    task = prepared.task()
    batch = prepared.batch(task, "test")
    task.check_fast_path(batch)
    assert task.uses_fast_path == (family != "moonshine")  # Its group norm hears padding.
    clips = list(zip(waveforms(batch), batch.texts("text"), strict=True))
    parts = [batch] if task.uses_fast_path else [batch.only([at]) for at in range(len(batch))]
    with torch.no_grad():
        ours = np.sum([loss_of(task.train(), part) for part in parts], axis=0)
    assert ours == pytest.approx(np.sum([plain_loss(family, model, processor, *clip) for clip in clips], 0), rel=1e-4)

    scored, transcriber = (
        {record["id"]: record["hypothesis"] for record in prepared.score()},
        prepared.task().transcriber(),
    )
    assert any(scored.values())
    for name, (wave, _) in zip(batch.texts("id"), clips, strict=True):
        inputs = plain_inputs(family, processor, wave)
        if family == "parakeet":
            expected = processor.batch_decode(model.generate(**inputs))[0]
        else:
            [ids] = model.generate(**inputs, max_length=model.config.get_text_config().max_position_embeddings)
            ids = ids[inputs["input_ids"].shape[1] :] if family == "qwen3_asr" else ids
            expected = within_duration(processor.decode(ids, skip_special_tokens=True).strip(), len(wave) / 16_000)
        assert scored[name] == transcriber.transcribe(wave).text == expected


@pytest.mark.parametrize("family", ["parakeet", "canary"])
def test_a_long_recording_is_heard_whole(project, family):
    transcriber = load_transcriber(BUILDERS[family](family))
    transcript = transcriber.transcribe(np.random.default_rng(0).normal(0, 0.1, 70 * 16_000), timed=True)
    times = [time for segment in transcript.segments for time in (segment.start, segment.end)]
    assert times == sorted(times) and 68 < times[-1] <= 70
    assert "".join(segment.text for segment in transcript.segments).replace(" ", "") == transcript.text.replace(" ", "")
    transcriber.transcribe(np.zeros(10))


@pytest.mark.parametrize("family", ["whisper", "parakeet", "moonshine"])
def test_padding_and_truncation_that_a_tokenizer_has_stored_change_no_label(project, family):
    prepared = project.prepare(experiment("speech_seq2seq") if family == "whisper" else speech_experiment(family))
    file = str(prepared.paths.tokenizer / "tokenizer.json")

    def labels():
        rows = pa.table({"text": ["alle", "alle hell dach"], "length": [32_000] * 2})
        return load_encoder(prepared.experiment.task, prepared.paths.tokenizer).encode(rows, True).columns["labels"]

    plain, tokenizer = labels(), Tokenizer.from_file(file)
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    tokenizer.save(file)
    assert labels() == plain and not plain.null_count


def test_parakeet_counts_its_frames_and_names_what_its_subwords_lack(project):
    prepared = project.prepare(speech_experiment("parakeet", train={"spec_augment": True}))
    task = prepared.task()
    assert task.model.encoder.layerdrop == 0
    for samples in (1280, 1439, 1440, 16_000, 31 * 16_000):
        assert len(task.transcriber().log_probabilities(np.ones(samples))) == task.metadata.frames(samples)
    batch = prepared.batch(task, count=2)
    assert loss_of(task, batch)[0] == loss_of(task, batch)[0] != loss_of(task, batch, training=False)[0]
    with pytest.raises(UserError, match="writes subwords"):
        evaluate = prepared.experiment.evaluate.model_copy(update={"language_model": True})
        check_decoding("speech_ctc", prepared.paths.tokenizer, evaluate)
    with pytest.raises(UserError, match=r"character outside the vocabulary.*: ø"):
        project.prepare(speech_experiment("parakeet", tokenizer={"replacements": {"e": "ø"}}))


def test_a_model_that_is_told_the_language_needs_one_that_it_knows(project):
    with pytest.raises(UserError, match="has to be told the language"):
        project.prepare(speech_experiment("canary", data={"language": None}))
    with pytest.raises(UserError, match="stand_in_language"):
        project.prepare(speech_experiment("canary", data={"language": "tw"})).score()
    related = speech_experiment("canary", data={"language": "tw"}, model={"stand_in_language": "en"})
    assert project.prepare(related).task().metadata.request == {"source_language": "en"}


@pytest.mark.parametrize("family", ["canary", "qwen3_asr"])
def test_freezing(project, family):
    prepared = project.prepare(speech_experiment(family))
    for freeze in ("features", "encoder"):
        named = dict(prepared.but(freeze=freeze).task().model.named_parameters())
        frozen = {name for name, weight in named.items() if not weight.requires_grad}
        encoder = {name for name in named if name.startswith(("model.encoder.", "model.audio_tower."))}
        assert frozen == encoder if freeze == "encoder" else set() < frozen < encoder


@pytest.mark.parametrize(
    ("task", "kind", "words"),
    [
        ("speech_seq2seq", "voxtral", "needs more than audio and a language: model_id"),
        ("speech_seq2seq", "speecht5", "has no apply_transcription_request"),
        ("speech_ctc", "parakeet_tdt", "is a parakeet_tdt model. speech_ctc takes parakeet_ctc"),
    ],
)
def test_check_says_why_a_model_cannot_be_taken(project, task, kind, words):
    transformers.AutoConfig.for_model(kind).save_pretrained(Path(kind))
    with pytest.raises(UserError, match=words):
        check_model("a", Experiment.model_validate(experiment(task, model={"pretrained": kind})), False)


@pytest.mark.parametrize(
    ("family", "sections", "words"),
    [
        ("parakeet", {"tokenizer": {"vocabulary": "data"}}, "tokenizer.vocabulary: data makes a symbol of each letter"),
        ("parakeet", {"train": {"adapter_only": True}}, "adapter_only is for a checkpoint with language adapters"),
        ("moonshine", {"train": {"timestamps": True}}, "timestamps is for Whisper. A moonshine model has no"),
        ("qwen3_asr", {"train": {"timestamps": [False, True]}}, "timestamps is for Whisper"),
        ("canary", {"train": {"spec_augment": True}}, "spec_augment is for Whisper and CTC"),
    ],
)
def test_a_setting_that_the_model_cannot_obey_stops_check_and_the_run(project, monkeypatch, family, sections, words):
    settings, run = speech_experiment(family, **sections), InProcess(monkeypatch)
    with pytest.raises(UserError, match=words):
        check_model("a", Experiment.model_validate(settings), False)
    with pytest.raises(UserError, match=words):
        run.make(settings)
    assert run.ran["train_tokenizer"] and not run.launched
    project.prepare(speech_experiment(family))
    with pytest.raises(UserError, match=words):  # As when it is added after the tokenizer's step.
        (job := run.graph.at_points("train", NAME)[0]).step.check_settings(job)


@pytest.mark.parametrize(
    ("family", "sections"),
    [("parakeet", {}), ("parakeet", {"tokenizer": {"vocabulary": "checkpoint"}}), ("moonshine", {})],
)
def test_defaults_ask_for_nothing_also_in_the_lock_file(project, family, sections):
    settings = Experiment.model_validate(speech_experiment(family, **sections))
    lock_config(StudyParams(experiments={"a": settings}))
    locked = load_study([CONFIG_LOCK], {}).experiments["a"]
    assert locked.tokenizer.vocabulary == settings.tokenizer.vocabulary
    assert check_model("a", settings, False) is check_model("a", locked, False) is None
