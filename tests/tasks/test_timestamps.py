"""`train.timestamps`. A word of the tiny corpus is a tone, so a window's audio says where its words are."""

from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import WhisperForConditionalGeneration, WhisperTimeStampLogitsProcessor

from snaketune.store.rows import Rows
from snaketune.tasks.speech.model import waveforms
from snaketune.tasks.speech.whisper.neighbours import Neighbours
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, write_json
from tests.project import loss_of
from tests.recordings import with_held_out, write_recordings
from tests.tiny import WORDS, build_whisper, experiment

SECONDS, POSITIONS, LATEST_START = 6, 160, 25


@pytest.fixture
def prepare(project):
    checkpoint = build_whisper(Path("checkpoint"), seconds=SECONDS, positions=POSITIONS)
    generation = Path(checkpoint, "generation_config.json")
    write_json(generation, read_json(generation) | {"max_initial_timestamp_index": LATEST_START})

    def prepare(data=None, **train):
        train = {"timestamps": True, "dropout": 0, "subsample_silence": False} | train
        return project.prepare(
            experiment("speech_seq2seq", data=data or {}, model={"pretrained": checkpoint}, train=train)
        )

    return prepare


def steps(prepared, task, epochs, rows=None):
    pool = Rows(prepared.paths.rows("size_all"))
    sample = task.examples(pool, np.arange(len(pool))[::-1] if rows is None else rows)
    augment, indices = task.augmentation(sample), np.arange(len(sample))
    return [augment(sample.batch(indices, 0, np.full(len(indices), epoch))) for epoch in range(epochs)]


def examples(task, batch):
    """For each: the audio, the tokens before the first target, and the targets."""
    for index in range(len(batch)):
        inputs = task.collate(batch.only(np.array([index])), training=True)
        given, targets = inputs["tokens"][0, : inputs["places"][0] + 1].tolist(), inputs["targets"].tolist()
        assert inputs["tokens"][0].tolist() == [*given, *targets[:-1]]
        yield inputs["audio"][0].numpy(), given, targets


def cues(task, tokens):
    """Start, end and text by the tokens' names. A sentence that is cut has a start alone."""
    tokenizer, times, texts = task.processor.tokenizer, [], {}
    for token, name in zip(tokens, tokenizer.convert_ids_to_tokens(tokens), strict=True):
        if name[2:3].isdigit():
            times.append(float(name.strip("<|>")))
        elif not name.startswith("<|"):
            texts.setdefault(len(times), []).append(token)
    closed = [(times[at - 1], times[at], tokenizer.decode(text)) for at, text in texts.items() if at]
    return closed, times[-1] if len(times) % 2 else None


def word_at(wave, seconds):
    piece = wave[round(seconds * 16_000) :][:800]
    if len(piece) < 800 or piece.std() < 0.05:
        return None
    return WORDS[round(np.abs(np.fft.rfft(piece)).argmax() * 2 * np.pi / 800 / 0.1) - 1]


def test_generation_allows_every_label_and_all_kinds_of_window_occur(prepare):
    prepared = prepare(speed_perturbation=True)
    task, kinds = prepared.task(), set()
    tokenizer, generation = task.processor.tokenizer, task.model.generation_config
    for batch in steps(prepared, task, 5):
        for wave, given, targets in examples(task, batch):
            names = tokenizer.convert_ids_to_tokens([*given, *targets])
            assert names[len(given) - 1 :][:3] == ["<|startoftranscript|>", "<|de|>", "<|transcribe|>"]
            assert len(names) <= POSITIONS and len(wave) <= SECONDS * 16_000
            if "<|notimestamps|>" in names:
                assert len(given) == 1
                kinds.add("alone")
                continue
            rules = WhisperTimeStampLogitsProcessor(generation, begin_index=0, _detect_timestamp_from_logprob=False)
            labels = torch.tensor([targets[2:]])
            for at, label in enumerate(labels[0]):
                assert rules(labels[:, :at], torch.zeros(1, len(tokenizer)))[0, label] == 0, (at, names)
            if given[1:]:
                assert names[0] == "<|startofprev|>" and len(given) - 1 <= POSITIONS // 2
                assert given[-2] > generation.no_timestamps_token_id
                kinds.add("prompted")
            closed, open_start = cues(task, targets)
            kinds.add("silent" if not closed else "whole" if open_start is None else "cut")
    assert kinds == {"alone", "prompted", "silent", "whole", "cut"}


def test_the_times_are_those_of_the_speech_in_the_windows_audio(prepare):
    prepared = prepare()
    task, counts = prepared.task(), []
    for batch in steps(prepared, task, 3):
        for wave, _, targets in examples(task, batch):
            if targets[2] == task.model.generation_config.no_timestamps_token_id:
                continue
            closed, open_start = cues(task, targets)
            unlabelled = wave.copy()
            for start, end, text in closed:
                words = text.lower().strip(" .").split()
                assert start == LATEST_START / 50 or word_at(wave, start + 0.03) == words[0]
                assert word_at(wave, end - 0.06) == words[-1]
                unlabelled[round(start * 16_000) : round((end + 0.02) * 16_000)] = 0
            if closed and open_start is not None:
                assert np.abs(wave[round(open_start * 16_000) :]).max() > 0.2
                assert len(wave) == SECONDS * 16_000
                unlabelled[round(open_start * 16_000) :] = 0
            assert np.abs(unlabelled).max() < 0.03
            assert closed or wave.std() > 0
            counts.append(len(closed))
    assert max(counts) >= 4


def test_a_stretched_window_has_stretched_times(prepare):
    prepared = prepare(speed_perturbation=True)
    task, stretched = prepared.task(), 0
    [batch] = steps(prepared, task, 1)
    for window, (wave, _, targets) in zip(batch.windows, examples(task, batch), strict=True):
        if window and window.pieces and window.pieces[-1].end and len(wave) != window.length:
            spoken_until = np.flatnonzero(np.abs(wave) > 0.2)[-1] / 16_000
            assert cues(task, targets)[0][-1][1] == pytest.approx(spoken_until, abs=0.03)
            stretched += 1
    assert stretched > 3


def test_segments_follow_each_other_as_in_their_recording_and_only_those_of_the_sample(prepare):
    manifest, segments = write_recordings(Path("talks"), recordings=2, sentences=16)
    prepared = prepare({"source": with_held_out(manifest)})
    task = prepared.task()
    place = {text: (at, start, end) for at, (_, start, end, text) in enumerate(segments)}
    pairs = 0
    for batch in steps(prepared, task, 2):
        for _, given, targets in examples(task, batch):
            found = [(start, end, *place[text.strip()]) for start, end, text in cues(task, targets)[0]]
            for (_, end, at, _, true_end), (start, _, next_at, true_start, _) in pairwise(found):
                if at % 16 < 15:
                    assert next_at == at + 1
                    assert start - end == pytest.approx(true_start - true_end, abs=0.021)
                    pairs += 1
            if found and found[0][2] % 16 and given[1:]:
                assert place[cues(task, given)[0][-1][2].strip()][0] == found[0][2] - 1
    assert pairs > 20

    rows = np.arange(0, 32, 3)
    allowed = set(Rows(prepared.paths.rows("size_all")).take(rows, ["text"])["text"].to_pylist())
    for batch in steps(prepared, task, 3, rows):
        for _, given, targets in examples(task, batch):
            if targets[2] != task.model.generation_config.no_timestamps_token_id:
                assert {text.strip() for part in (given, targets) for *_, text in cues(task, part)[0]} <= allowed


def test_the_loss_is_that_of_plain_transformers_without_the_prompt_and_a_window_is_the_same_in_any_batch(prepare):
    prepared = prepare()
    task = prepared.task()
    batch = steps(prepared, task, 1)[0].only(np.arange(16))
    assert any(window and window.prompt for window in batch.windows)
    plain, expected, count = WhisperForConditionalGeneration.from_pretrained("checkpoint", dtype=torch.float32), 0, 0
    for wave, given, targets in examples(task, batch):
        features = task.processor.feature_extractor(wave, sampling_rate=16_000, return_tensors="pt")["input_features"]
        labels = torch.tensor([[-100] * (len(given) - 1) + targets])
        loss = plain(features, decoder_input_ids=torch.tensor([given + targets[:-1]]), labels=labels).loss
        expected, count = expected + loss.item() * len(targets), count + len(targets)
    loss, targets = loss_of(task, batch)
    assert (loss.item(), targets) == (pytest.approx(expected, rel=1e-4), count)

    pool = Rows(prepared.paths.rows("size_all"))
    sample = task.examples(pool, np.arange(len(pool))[::-1])
    few = task.augmentation(sample)(sample.batch(np.array([9, 2])))
    for alone, together in zip(waveforms(few), waveforms(batch.only(np.array([9, 2]))), strict=True):
        np.testing.assert_array_equal(alone, together)


def test_a_vocabulary_whose_times_are_elsewhere_is_refused(prepare):
    generation = Path("checkpoint/generation_config.json")
    settings = read_json(generation)
    write_json(generation, settings | {"no_timestamps_token_id": settings["no_timestamps_token_id"] - 1})
    with pytest.raises(UserError, match="needs Whisper's tokens for times"):
        prepare().training()


def test_each_repetition_of_a_sample_has_chains_of_its_own():
    clips = pa.table({"recording": [7, 7, 7], "start": [0.0, 1.0, 2.0], "length": [16_000] * 3})
    pool = SimpleNamespace(take=lambda sample, _: clips.take(sample))
    assert Neighbours.of(pool, np.array([0, 0, 1, 1, 2, 2])).following.tolist() == [2, 3, 4, 5, -1, -1]
