from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from snaketune.config.train import Decoding
from snaketune.store.rows import Rows
from snaketune.tasks.preparation import tokenizer_digest
from snaketune.tasks.speech.model import waveforms
from snaketune.tasks.speech.transcriber import load_transcriber
from snaketune.tasks.speech.whisper.decoding import decode_greedily
from snaketune.tasks.speech.whisper.prepare import Encoder
from snaketune.tasks.speech.whisper.subsampling import Thinning
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, write_json
from tests.project import loss_of
from tests.tiny import (
    LANGUAGES,
    WHISPER_POSITIONS,
    WHISPER_SECONDS,
    WORDS,
    build_whisper,
    experiment,
    spoken,
    write_speech,
)

GERMAN = ["<|startoftranscript|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]


def decoder_inputs(task, call):
    """The tokens that the decoder is first given, for each sequence."""
    seen = []
    with task.model.model.decoder.embed_tokens.register_forward_hook(lambda _, given, __: seen.append(given[0])):
        call()
    return [task.processor.tokenizer.convert_ids_to_tokens(row.tolist()) for row in seen[0]]


def test_forced_scores_are_the_loss_and_the_wrong_tokens_of_plain_transformers(project):
    prepared = project.prepare(experiment("speech_seq2seq", train={"subsample_silence": False}))
    task = prepared.task()
    batch = prepared.batch(task, count=3)
    plain = WhisperForConditionalGeneration.from_pretrained("materials/whisper", dtype=torch.float32)
    processor = WhisperProcessor.from_pretrained("materials/whisper", language="de", task="transcribe")
    with torch.no_grad():
        for record, wave, text in zip(task.score_forced(batch), waveforms(batch), batch.texts("text"), strict=True):
            features = processor.feature_extractor(wave, sampling_rate=16_000, return_tensors="pt")["input_features"]
            ids = processor.tokenizer(" " + text, return_tensors="pt")["input_ids"]
            logits, targets = plain(features, decoder_input_ids=ids[:, :-1]).logits[0, 3:], ids[0, 4:]
            loss = torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
            errors = (logits.argmax(-1) != targets).sum().item()
            assert record == pytest.approx({"loss": loss, "token_errors": errors, "targets": len(targets)}, rel=1e-4)


def test_loss_and_gradient_equal_those_of_plain_transformers(project):
    prepared = project.prepare(experiment("speech_seq2seq", train={"dropout": 0, "subsample_silence": False}))
    task = prepared.task()
    batch = prepared.batch(task, count=5)
    loss, targets = loss_of(task, batch)
    (loss / targets).backward()
    plain = WhisperForConditionalGeneration.from_pretrained("materials/whisper", dtype=torch.float32)
    processor = WhisperProcessor.from_pretrained("materials/whisper", language="de", task="transcribe")
    features = processor.feature_extractor(waveforms(batch), sampling_rate=16_000, return_tensors="pt")
    text = processor.tokenizer([" " + text for text in batch.texts("text")], padding=True, return_tensors="pt")
    labels = text["input_ids"].masked_fill(text["attention_mask"] == 0, -100)[:, 1:]
    expected = plain(features["input_features"], labels=labels).loss
    expected.backward()
    assert task.model.dtype == torch.float32
    assert loss.item() / targets == pytest.approx(expected.item(), rel=1e-5)
    for ours, theirs in zip(task.model.parameters(), plain.parameters(), strict=True):
        if ours.requires_grad:
            torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("multilingual", "language", "prefix"), [(True, "German", GERMAN), (False, "en", GERMAN[::3])])
def test_the_prefix_stands_once_in_training_in_decoding_and_after_a_reload(project, multilingual, language, prefix):
    checkpoint = build_whisper(Path("checkpoint"), multilingual)
    prepared = project.prepare(
        experiment("speech_seq2seq", data={"language": language}, model={"pretrained": checkpoint})
    )
    task = prepared.task()
    batch = prepared.batch(task, count=1)
    [trained_on] = decoder_inputs(task, lambda: loss_of(task, batch))
    assert [token for token in trained_on if token.startswith("<|")] == trained_on[: len(prefix)] == prefix
    with torch.no_grad():
        assert decoder_inputs(task, lambda: task.score(batch, Decoding())) == [prefix]
    task.save(Path("model"))
    task.model = WhisperForConditionalGeneration.from_pretrained("model")
    assert decoder_inputs(task, lambda: task.model.generate(torch.zeros(1, 80, 100 * WHISPER_SECONDS))) == [prefix]
    assert Path("model/preprocessor_config.json").exists()


@pytest.mark.parametrize("beams", [1, 3])
def test_batched_decoding_equals_generate_clip_by_clip(project, beams):
    train = {"steps": 100, "learning_rate": 2e-2, "subsample_silence": False}
    settings = experiment("speech_seq2seq", train=train, evaluate={"beams": beams})
    prepared = project.prepare(settings)
    folder = prepared.train().paths.model
    plain, processor = WhisperForConditionalGeneration.from_pretrained(folder), WhisperProcessor.from_pretrained(folder)
    batch = prepared.batch(prepared.task(), "test")
    expected = {}
    for id_, wave in zip(batch.texts("id"), waveforms(batch), strict=True):
        features = processor.feature_extractor(wave, sampling_rate=16_000, return_tensors="pt")["input_features"]
        expected[id_] = processor.decode(plain.generate(features, num_beams=beams)[0], skip_special_tokens=True).strip()
    assert len(set(map(len, expected.values()))) > 1  # Some rows are dropped before others.
    records = prepared.score(folder)
    assert {record["id"]: record["hypothesis"] for record in records} == expected
    assert not any(record["hit_length_cap"] for record in records)


@torch.no_grad()
def test_each_greedy_step_has_the_logits_of_plain_transformers_with_unmerged_adapters_too(project):
    prepared = project.prepare(experiment("speech_seq2seq", train={"lora": {"rank": 2}}))
    task = prepared.task()
    task.add_adapters(prepared.experiment.train.lora)
    model = task.model.eval()
    for parameter in model.parameters():
        parameter.normal_(std=0.5)
    model.generation_config.suppress_tokens = [model.config.eos_token_id]
    encoded, prefixes, logits = torch.randn(3, 50, model.config.d_model), torch.randint(50, (3, 4)), []
    with model.proj_out.register_forward_hook(lambda _, __, output: logits.append(output)):
        tokens = torch.tensor(decode_greedily(model, encoded, prefixes))
    expected = model(encoder_outputs=(encoded,), decoder_input_ids=torch.cat([prefixes, tokens[:, :-1]], 1)).logits
    torch.testing.assert_close(torch.stack(logits, 1), expected[:, 3:], atol=1e-3, rtol=0)


def test_a_model_that_never_ends_is_reported_as_hitting_the_cap(project):
    prepared = project.prepare(experiment("speech_seq2seq"))
    task = prepared.task(training=False)
    task.model.generation_config.suppress_tokens.append(task.metadata.end_id)
    with torch.no_grad():
        assert all(record["hit_length_cap"] for record in task.score(prepared.batch(task, count=2), Decoding()))


def test_what_does_not_fit_is_rejected_from_training_and_never_cut(project):
    encoder = Encoder(project.prepare(experiment("speech_seq2seq")).paths.tokenizer)
    window, letters = 16_000 * WHISPER_SECONDS, WHISPER_POSITIONS - len(GERMAN) - 2  # less a space and the end
    rows = pa.table({"text": ["a" * letters, "a" * (letters + 1), "<|de|>"], "length": [window, window, window + 1]})
    reasons = {index: reason for index, (reason, _) in encoder.encode(rows, training=True).rejections.items()}
    assert reasons == {1: "transcript longer than Whisper's decoder", 2: "clip longer than Whisper's 2 s"}
    assert not encoder.encode(rows, training=False).rejections


def test_a_long_test_clip_is_heard_to_its_end(project):
    wave = spoken(" ".join(WORDS * 2), np.random.default_rng(0))
    source = {"test": write_speech(Path("long"), [(" ".join(WORDS * 2), wave)])}
    prepared = project.prepare(experiment("speech_seq2seq", data={"source": source}, percent_sample=0))
    task = prepared.task(training=False)
    windows = []
    with (
        torch.no_grad(),
        task.model.model.encoder.conv1.register_forward_hook(lambda _, given, __: windows.append(given)),
    ):
        [record] = task.score(prepared.batch(task, "test"), Decoding())
    assert record["seconds"] == len(wave) / 16_000 > 2 * WHISPER_SECONDS
    assert len(windows) >= 3
    [wave] = waveforms(prepared.batch(task, "test"))
    assert (
        record["hypothesis"]
        == replace(load_transcriber("materials/whisper"), language="de").transcribe(wave).text
        != ""
    )


def test_a_language_that_whisper_lacks_needs_a_stand_in(project):
    with pytest.raises(UserError, match=r'no token for the language "tw".*model\.stand_in_language'):
        project.prepare(experiment("speech_seq2seq", data={"language": "tw"}))
    prepared = project.prepare(experiment("speech_seq2seq", data={"language": "tw"}, model={"stand_in_language": "de"}))
    task = prepared.task()
    assert decoder_inputs(task, lambda: loss_of(task, prepared.batch(task, count=1)))[0][:4] == GERMAN


@pytest.mark.parametrize("spoken_language", LANGUAGES)
def test_without_a_language_the_one_that_whisper_hears_is_saved(project, spoken_language):
    checkpoint = build_whisper(Path("checkpoint"))
    model = WhisperForConditionalGeneration.from_pretrained(checkpoint)
    token = model.generation_config.lang_to_id[f"<|{spoken_language}|>"]
    model.model.decoder.layer_norm.bias.data.fill_(1)
    model.proj_out.weight.data[token] = 5  # The likeliest token, whatever the audio.
    model.save_pretrained(checkpoint)
    settings = experiment("speech_seq2seq", data={"language": None}, model={"pretrained": checkpoint})
    trained = project.prepare(settings).train()
    saved = WhisperForConditionalGeneration.from_pretrained(trained.paths.model).generation_config
    assert saved.language == spoken_language


def test_a_language_column_gives_each_clip_its_own_token(project):
    random = np.random.default_rng(0)
    texts = [f"{first} {second}" for first in WORDS[:4] for second in WORDS]
    codes = ["zh-CN" if text.startswith("alle") else "de" for text in texts]
    source = write_speech(Path("mixed"), [(text, spoken(text, random)) for text in texts], locale=codes)
    data = {"source": source, "language": None, "columns": {"language": "locale"}}
    prepared = project.prepare(experiment("speech_seq2seq", data=data))
    task = prepared.task()
    batch = prepared.batch(task)
    seen = [tokens[1] for tokens in decoder_inputs(task, lambda: loss_of(task, batch))]
    assert seen == ["<|zh|>" if text.startswith("Alle") else "<|de|>" for text in batch.texts("text")]
    assert len(set(seen)) == 2


@pytest.mark.parametrize(
    ("multilingual", "cell", "is_same"), [(False, "eng", True), (True, "deu", True), (True, "cmn", False)]
)
def test_a_column_of_one_language_matters_only_if_it_changes_the_prefix(project, multilingual, cell, is_same):
    checkpoint = build_whisper(Path("checkpoint"), multilingual)
    if multilingual:
        write_json(file := Path(checkpoint, "generation_config.json"), read_json(file) | {"language": "german"})
    texts = [f"{first} {second}" for first in WORDS[:4] for second in WORDS]

    def digests(name, **columns):
        random = np.random.default_rng(0)
        source = write_speech(Path(name), [(text, spoken(text, random)) for text in texts], **columns)
        data = {"source": source, "language": None}
        paths = project.prepare(experiment("speech_seq2seq", data=data, model={"pretrained": checkpoint}), name).paths
        return tokenizer_digest(paths.tokenizer), Rows(paths.rows("test")).digest()

    assert (digests("plain") == digests("marked", lang=[cell] * len(texts))) == is_same


def test_subsampling_is_exact_where_all_silent_frames_are_alike(project):
    prepared = project.prepare(experiment("speech_seq2seq", train={"dropout": 0}))
    results = []
    for subsamples in (False, True):
        task = prepared.but(subsample_silence=subsamples).task()
        task.model.train()
        batch = prepared.batch(task, count=8)
        batch = batch.only(np.flatnonzero(batch.length < 16_000 * WHISPER_SECONDS * 0.7))
        # Without positions, only the frames' weights can make a sample of the silence sound like all of it.
        task.model.model.encoder.embed_positions.weight.zero_()
        loss, _ = loss_of(task, batch)
        loss.backward()
        gradients = [value.grad for value in task.model.parameters() if value.requires_grad]
        results.append((task.positions(batch, True), loss, gradients))
    (whole, *expected), (kept, *subsampled) = results
    assert len(set(kept)) > 1
    assert (kept < whole).all()
    torch.testing.assert_close(subsampled, expected, atol=1e-4, rtol=1e-3)


def test_subsampling_keeps_each_frame_at_its_own_position(project, monkeypatch):
    def every_frame_backwards(self, frames, key):
        return np.arange(self.window)[::-1], np.ones(self.window)

    monkeypatch.setattr(Thinning, "keep", every_frame_backwards)
    prepared = project.prepare(experiment("speech_seq2seq", train={"dropout": 0, "subsample_silence": True}))
    task = prepared.task()
    batch = prepared.batch(task, count=4)
    expected = loss_of(task, batch, training=False)[0].item()  # Only training subsamples.
    assert loss_of(task, batch)[0].item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("frames", [1, 230, 1347, 1348, 1500])
def test_a_subsampled_window_keeps_the_clip_and_weighs_every_frame_once_on_average(frames):
    thinning, draws = Thinning(1500), 3000
    total = np.zeros(1500)
    for key in range(draws):
        places, weights = thinning.keep(frames, key)
        assert len(places) == len(set(places.tolist())) == thinning.size(frames)
        assert weights.sum() == pytest.approx(1500)
        total[places] += weights
    assert (total[:frames] == draws).all()
    assert total / draws == pytest.approx(1, abs=0.3)
