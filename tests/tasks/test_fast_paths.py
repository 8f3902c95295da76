"""A fast path is used only where it matches the model's own forward, and the numbers are right either way."""

import pytest

from snaketune.tasks.speech.ctc import front_ends
from snaketune.tasks.speech.whisper import decoding, features
from snaketune.tasks.text.causal_lm import model as causal
from snaketune.tasks.text.masked_lm import unpadded
from tests.tiny import experiment


def hearing_the_padding(layer, audio, samples):
    return layer(audio[:, None])


def forgetting_earlier_tokens(self, hidden, encoded, call=decoding._Layer.__call__):
    self.cache = []
    return call(self, hidden, encoded)


def attending_to_padding(query, key, value, mask, dropout, attend=unpadded.scaled_dot_product_attention):
    return attend(query, key, value, None, dropout)


def too_loud(self, audio, samples, log_mel=features.LogMel.forward):
    return log_mel(self, 2 * audio, samples)


FAULTS = {
    "group norm": ("speech_ctc", front_ends, "convolve_and_normalize", hearing_the_padding),
    "decoder cache": ("speech_seq2seq", decoding._Layer, "__call__", forgetting_earlier_tokens),
    "log-mel": ("speech_seq2seq", features.LogMel, "forward", too_loud),
    "mask": ("masked_lm", unpadded, "scaled_dot_product_attention", attending_to_padding),
    "error": ("causal_lm", causal.CausalLanguageModel, "fast_logits", None),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_broken_fast_path_is_given_up_and_changes_no_number(project, messages, monkeypatch, name):
    task, *fault = FAULTS[name]
    speech = {"spec_augment": True} | ({"subsample_silence": False} if task == "speech_seq2seq" else {})
    train = {"dropout": 0} | (speech if "speech" in task else {})
    model = {"config": {"initializer_range": 0.2}} if task == "masked_lm" else {}
    prepared = project.prepare(experiment(task, train=train, model=model))
    expected = prepared.train("fast")
    records = prepared.score(expected.paths.model)
    assert expected.outcome["fast_path"]
    assert "fast path" not in messages.text

    monkeypatch.setattr(*fault)
    trained = prepared.train()
    assert not trained.outcome["fast_path"]
    assert "does not match this model's own forward" in messages.text
    assert trained.losses == pytest.approx(expected.losses, rel=1e-4)
    assert prepared.score(expected.paths.model) == [
        row | {"loss": pytest.approx(row["loss"], rel=1e-4)} for row in records
    ]


def test_an_architecture_that_hears_padding_gets_its_examples_one_by_one(project):
    config = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 32}
    trainer = project.prepare(experiment("masked_lm", model={"architecture": "fnet", "config": config})).training()
    assert [len(part) for part in trainer.collate(1).micro_batches] == [1] * 6
