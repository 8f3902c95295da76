import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCTC, AutoProcessor

from snaketune.config.model import TokenizerSettings
from snaketune.config.train import Decoding
from snaketune.scoring.test_sets import evaluate
from snaketune.tasks.base import HeadlessError
from snaketune.tasks.speech.ctc.labels import clean
from snaketune.tasks.speech.ctc.prepare import Encoder
from snaketune.tasks.speech.model import waveforms
from snaketune.utils.errors import UserError
from snaketune.workflow.params import EvaluateParams
from snaketune.workflow.runtime import Runtime
from tests.layouts import build_w2v_bert
from tests.project import loss_of
from tests.tiny import WORDS, build_wav2vec2, experiment


def test_the_head_has_a_row_a_symbol_and_keeps_the_old_rows_whatever_their_case(project):
    task = project.prepare(experiment("speech_ctc")).task()
    vocabulary, head = task.processor.tokenizer.get_vocab(), task.model.lm_head
    assert sorted(vocabulary, key=vocabulary.get) == ["<pad>", "<unk>", "|", *sorted(set("".join(WORDS)))]
    assert head.out_features == task.model.config.vocab_size == len(vocabulary)
    assert task.model.config.pad_token_id == vocabulary["<pad>"]
    old_ids = json.loads(Path("materials/wav2vec2/vocab.json").read_text())
    old_head = AutoModelForCTC.from_pretrained("materials/wav2vec2").lm_head
    for new, old in [("<pad>", "<pad>"), ("|", "|"), ("a", "A"), ("l", "L")]:
        assert torch.equal(head.weight[vocabulary[new]], old_head.weight[old_ids[old]])
    embedding = task.model.wav2vec2.masked_spec_embed
    assert 0 <= embedding.min() < embedding.max() <= 1


@pytest.mark.parametrize(
    ("kind", "entries"),
    [
        ("wav2vec2", {}),
        ("wav2vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True}),
        ("hubert", {}),
        ("wavlm", {}),
        ("wav2vec2-bert", {}),
        ("wav2vec2-bert", {"add_adapter": True, "num_adapter_layers": 2, "use_intermediate_ffn_before_adapter": True}),
    ],
)
def test_a_padded_batch_has_the_loss_and_gradient_of_its_clips_alone_in_plain_transformers(project, kind, entries):
    build = build_w2v_bert if kind == "wav2vec2-bert" else partial(build_wav2vec2, kind=kind, head=False)
    checkpoint = build(Path("checkpoint"), **entries)
    settings = experiment("speech_ctc", model={"pretrained": checkpoint}, train={"dropout": 0, "freeze": "nothing"})
    settings["data"]["max_broken_share"] = 1  # Two adapter layers leave many clips too few frames.
    prepared = project.prepare(settings)
    with pytest.raises(HeadlessError):
        prepared.task(training=False)
    task = prepared.task()
    batch = prepared.batch(task, count=5)
    loss, targets = loss_of(task, batch)
    loss.backward()
    task.save(Path("model"))
    plain, processor = (
        AutoModelForCTC.from_pretrained("model", ctc_loss_reduction="sum"),
        AutoProcessor.from_pretrained("model"),
    )
    labels = [processor.tokenizer(text.lower().rstrip("."))["input_ids"] for text in batch.texts("text")]
    expected = sum(
        plain(
            **processor(wave, sampling_rate=16_000, return_tensors="pt", pad_to_multiple_of=None),
            labels=torch.tensor([ids]),
        ).loss
        for wave, ids in zip(waveforms(batch), labels, strict=True)
    )
    expected.backward()
    assert len(set(batch.length)) > 1
    assert (loss.item(), targets) == (pytest.approx(expected.item(), rel=1e-5), sum(map(len, labels)))
    for ours, theirs in zip(task.model.parameters(), plain.parameters(), strict=True):
        if theirs.grad is not None:
            torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-3 * (1 + theirs.grad.abs().max()), rtol=0)


def test_a_blank_between_two_letters_keeps_both(project, monkeypatch):
    prepared = project.prepare(experiment("speech_ctc"))
    task = prepared.task(training=False)
    ids = torch.tensor(
        [task.processor.tokenizer.convert_tokens_to_ids(["A", "A", "L", "<pad>", "L", "L", "|", "E", "X"])]
    )
    monkeypatch.setattr(task, "inputs", lambda batch: {"frames": [8]})
    monkeypatch.setattr(task, "logits", lambda inputs: torch.nn.functional.one_hot(ids).float())
    assert task.score(prepared.batch(task, count=1), Decoding())[0]["hypothesis"] == "ALL E"


def test_clips_that_cannot_carry_their_labels_are_rejected_from_training_only(project):
    import pyarrow as pa

    encoder = Encoder(project.prepare(experiment("speech_ctc")).paths.tokenizer)
    samples = {frames: next(n for n in range(9999) if encoder.metadata.frames(n) == frames) for frames in (2, 4, 5)}
    rows = pa.table(
        {"text": ["alle", "alle", "a", "?!", "axe"], "length": [samples[5], samples[4], samples[2], 9000, 9000]}
    )
    reasons = {index: reason for index, (reason, _) in encoder.encode(rows, training=True).rejections.items()}
    assert reasons == {
        1: "clip too short for its transcript",
        2: "clip too short for time masking",
        3: "no text left after clean-up",
        4: "character outside the vocabulary (see tokenizer.replacements)",
    }
    assert not encoder.encode(rows, training=False).rejections


def test_the_checkpoints_vocabulary_can_be_kept(project):
    tokenizer = {"vocabulary": "checkpoint", "replacements": {"ä": "ae"}}
    prepared = project.prepare(experiment("speech_ctc", tokenizer=tokenizer))
    task = prepared.task()
    batch = prepared.batch(task)
    decoded = [task.processor.tokenizer.decode(row.tolist(), group_tokens=False) for row in batch.cells("labels")]
    assert decoded == [text.rstrip(".").replace("ä", "ae").upper() for text in batch.texts("text")]
    assert task.model.lm_head.out_features == 32


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("Don’t, 'Stop'-now!", {}, "don't stop now"),
        ("Ba\u0308r कि", {}, "bär कि"),
        ("A|B, c", {"case": "keep", "punctuation": "keep"}, "A B, c"),
        ("R&D &c.", {"replacements": {"&": " and ", "&c.": "etc"}}, "r and d etc"),
    ],
)
def test_label_clean_up(text, settings, expected):
    assert clean(text, TokenizerSettings(**settings)) == expected


def test_augmentation_is_keyed_by_row_and_epoch_and_not_by_the_batch(project):
    prepared = project.prepare(experiment("speech_ctc", train={"speed_perturbation": True}))
    task = prepared.task()
    plain = prepared.batch(task)
    whole = task.perturb_speed(plain)
    assert set(np.round(plain.length / whole.length, 1)) == {0.9, 1.0, 1.1}
    alone = task.perturb_speed(plain.only(np.array([3])))
    assert np.array_equal(waveforms(alone)[0], waveforms(whole)[3])
    mask = task.spec_augment_masks(whole, 3, 200, 16)[0]
    assert 0 < mask.mean() < 0.1
    assert np.array_equal(task.spec_augment_masks(alone, 0, 200, 16)[0], mask)
    later = plain.batch(np.arange(len(plain)), epochs=np.ones(len(plain), dtype=int))
    assert not np.array_equal(task.spec_augment_masks(later, 3, 200, 16)[0], mask)
    faster = int(np.argmax(plain.length / whole.length))
    cycles = [np.abs(np.fft.rfft(waveforms(batch)[faster])).argmax() for batch in (plain, whole)]
    assert cycles[0] == cycles[1]  # The same cycles in less time: a higher pitch.


def test_whisper_is_refused_for_ctc(project):
    with pytest.raises(UserError, match="is a whisper model"):
        project.prepare(experiment("speech_ctc", model={"pretrained": "materials/whisper"}))


def test_a_checkpoint_without_a_head_has_no_baseline_and_says_why(project):
    checkpoint = build_wav2vec2(Path("checkpoint"), "hubert", head=False)
    prepared = project.prepare(experiment("speech_ctc", model={"pretrained": checkpoint}))
    evaluate(EvaluateParams.of(prepared.name, prepared.experiment, None), Runtime(device="cpu"))
    metrics = json.loads(prepared.paths.baseline.metrics.read_text())
    assert metrics == {"unavailable": "the checkpoint has no CTC vocabulary"}
