"""A checkpoint's own sampling rate, blank, symbols and language adapter are used, or it is refused."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCTC, Wav2Vec2CTCTokenizer

from snaketune.store.problems import FILE, read_warnings
from snaketune.store.rows import Rows
from snaketune.utils.errors import UserError
from tests.tiny import build_wav2vec2, build_whisper, experiment, write_speech

MMS = {"adapter_attn_dim": 4, "do_stable_layer_norm": True, "feat_extract_norm": "layer"}


def edit(path, **entries):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | entries))


def set_vocabulary(symbols, **options):
    """Of 32 rows, or for each language."""

    def numbered(names):
        return {name: id_ for id_, name in enumerate(names)}

    nested = isinstance(symbols, dict)
    vocabulary = {language: numbered(names) for language, names in symbols.items()} if nested else numbered(symbols)
    Path("checkpoint/vocab.json").write_text(json.dumps(vocabulary))
    Wav2Vec2CTCTokenizer("checkpoint/vocab.json", **options).save_pretrained("checkpoint")


def on_checkpoint(**sections):
    return experiment("speech_ctc", **sections) | {"model": {"pretrained": "checkpoint"} | sections.get("model", {})}


def with_transcripts(texts, **sections):
    noise = np.random.default_rng(0).normal(0, 0.1, (len(texts) + 2, 16_000))
    splits = ["train"] * len(texts) + ["validation", "test"]
    manifest = write_speech(Path("clips"), zip([*texts, texts[0], texts[0]], noise, strict=True), split=splits)
    Path(manifest).write_text(Path(manifest).read_text().replace(".,", ","))
    data = {"source": manifest, "validation_size": "all", "test_size": "all"} | sections.pop("data", {})
    return on_checkpoint(data=data, **sections)


def labels(prepared):
    rows, tokenizer = Rows(prepared.paths.rows("test")), Wav2Vec2CTCTokenizer.from_pretrained(prepared.paths.tokenizer)
    return tokenizer.convert_ids_to_tokens(rows.cells("labels", [0])[0].tolist())


def warnings(prepared):
    return " ".join(doubt.message for doubt in read_warnings(prepared.paths.tokenizer / FILE))


def hypotheses(prepared, weights=None):
    return [record["hypothesis"] for record in prepared.score(weights)]


@pytest.mark.parametrize(("task", "build"), [("speech_ctc", build_wav2vec2), ("speech_seq2seq", build_whisper)])
def test_a_checkpoint_for_another_sampling_rate_is_refused(project, task, build):
    build(Path("checkpoint"))
    edit("checkpoint/preprocessor_config.json", sampling_rate=22_050)
    with pytest.raises(UserError, match="sampling rate of 22,050 Hz"):
        project.prepare(experiment(task, model={"pretrained": "checkpoint"}))


def test_a_usual_checkpoint_gets_no_warning_and_no_new_metadata(project):
    prepared = project.prepare(experiment("speech_ctc", data={"language": "tr"}, tokenizer={"case": "keep"}))
    assert not warnings(prepared)
    written = json.loads((prepared.paths.tokenizer / "snaketune.json").read_text())
    assert written.keys() == {"cleaning", "ids", "unknown_id", "convolutions", "fewest_frames"}


@pytest.mark.parametrize(("in_config", "in_tokenizer"), [(0, "<pad>"), (1, "<pad>"), (1, "<s>")])
def test_the_blank_is_what_the_model_emits_in_silence_whatever_its_name(project, in_config, in_tokenizer):
    build_wav2vec2(Path("checkpoint"))
    weights = load_file("checkpoint/model.safetensors")
    weights["lm_head.bias"][0] = 7
    save_file(weights, "checkpoint/model.safetensors")
    original = project.prepare(on_checkpoint(), "original")
    expected, head = hypotheses(original), original.task().model.lm_head.weight

    symbols = list(json.loads(Path("checkpoint/vocab.json").read_text()).items())
    symbols = [symbol for symbol, _ in sorted(symbols, key=lambda pair: pair[1])]
    set_vocabulary(["<s>", "<pad>", *symbols[2:]], pad_token=in_tokenizer)
    edit("checkpoint/config.json", pad_token_id=in_config)
    converted = project.prepare(on_checkpoint(), "converted")
    assert hypotheses(converted) == expected
    assert torch.equal(converted.task().model.lm_head.weight, head)
    kept = project.prepare(on_checkpoint(tokenizer={"vocabulary": "checkpoint", "replacements": {"ä": "a"}}), "kept")
    kept.task().save(Path("saved"))
    assert AutoModelForCTC.from_pretrained("saved").config.pad_token_id == 0
    assert Wav2Vec2CTCTokenizer.from_pretrained("saved").decode([5, 0, 5]) == "EE"


def build_mms():
    build_wav2vec2(Path("checkpoint"), **MMS)
    english = ["<pad>", "<s>", "</s>", "<unk>", "|", *"abcdefghijklmnopqrstuvwxyz'"]
    set_vocabulary({"eng": english, "swe": [*english[:5], *"åäöß", *english[5:]], "fin": english}, target_lang="eng")
    torch.manual_seed(1)
    adapter = AutoModelForCTC.from_pretrained("checkpoint")._get_adapters()
    shapes = {name: (36, *value.shape[1:]) if "lm_head" in name else value.shape for name, value in adapter.items()}
    save_file({name: torch.randn(shape) for name, shape in shapes.items()}, "checkpoint/adapter.swe.safetensors")


@pytest.mark.parametrize("vocabulary", ["data", "checkpoint"])
def test_mms_uses_the_adapter_of_the_language_and_keeps_what_training_makes_of_it(project, vocabulary):
    build_mms()
    prepared = project.prepare(on_checkpoint(data={"language": "swe"}, tokenizer={"vocabulary": vocabulary}))
    adapter = load_file("checkpoint/adapter.swe.safetensors")
    baseline = prepared.task(training=False)
    assert all(torch.equal(baseline.model.state_dict()[name], value) for name, value in adapter.items())
    assert baseline.processor.tokenizer.decode([5, 0, 5, 8]) == "ååß"

    folder = prepared.train().paths.model
    trained, saved = prepared.task(training=False, weights=folder), load_file(folder / "model.safetensors")
    name = next(name for name in adapter if "linear_1.weight" in name)
    assert torch.equal(trained.model.state_dict()[name], saved[name])
    assert 0 < (saved[name] - adapter[name]).abs().max() < 0.01
    assert (
        trained.processor.tokenizer.get_vocab()
        == Wav2Vec2CTCTokenizer.from_pretrained(prepared.paths.tokenizer).get_vocab()
    )


@pytest.mark.parametrize(
    ("train", "changed"),
    [
        ({}, {"adapter", "head"}),
        ({"adapter_only": False}, {"adapter", "head", "body"}),
        ({"freeze": "encoder"}, {"head"}),
    ],
)
def test_mms_trains_its_adapter_alone_unless_told_otherwise(project, train, changed):
    build_mms()
    sections = {"data": {"language": "gsw"}, "tokenizer": {"vocabulary": "checkpoint"}, "train": train}
    prepared = project.prepare(on_checkpoint(model={"stand_in_language": "swe"}, **sections))
    before = load_file("checkpoint/model.safetensors") | load_file("checkpoint/adapter.swe.safetensors")
    after = AutoModelForCTC.from_pretrained(prepared.train().paths.model).state_dict()
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert {
        "adapter" if "adapter_layer" in name else "head" if "lm_head" in name else "body" for name in moved
    } == changed
    assert all((before[name] - after[name]).abs().max() < 0.01 for name in moved)


def test_adapter_only_needs_adapters(project):
    with pytest.raises(UserError, match="adapter_only is for a checkpoint with language adapters"):
        project.prepare(experiment("speech_ctc", train={"adapter_only": True})).task()


def test_mms_never_uses_its_english_adapter_in_silence(project):
    build_mms()
    for language, message in (("sv", 'no adapter for the language "sv"'), ("fin", "adapter.fin.safetensors, is not")):
        with pytest.raises(UserError, match=message):
            project.prepare(on_checkpoint(data={"language": language}))
    with pytest.raises(UserError, match=r"data\.language: eng"):
        project.prepare(on_checkpoint(data={"language": None}))
    assert not warnings(project.prepare(on_checkpoint(data={"language": "en"})))


def test_a_checkpoints_symbols_of_several_characters_are_one_label_each(project):
    build_wav2vec2(Path("checkpoint"))
    set_vocabulary(["<pad>", "<unk>", "|", "S", "H", "SH", "IY", "P", "I", "Y"], bos_token=None, eos_token=None)
    prepared = project.prepare(with_transcripts(["sh iy p", "s iy", "h iy p"], tokenizer={"vocabulary": "checkpoint"}))
    assert labels(prepared) == ["SH", "|", "IY", "|", "P"]


def test_symbols_that_a_checkpoint_lacks_are_named(project):
    build_wav2vec2(Path("checkpoint"))
    texts = ["žuť", "abc", "de"]
    settings = with_transcripts(texts, tokenizer={"vocabulary": "checkpoint"}, data={"max_broken_share": 1})
    assert '"Ž", "Ť"' in warnings(project.prepare(settings))

    set_vocabulary(["<pad>", "<unk>", *"abcdefghijklmnopqrstuvwxyzäöüß"], bos_token=None, eos_token=None)
    assert "no symbol for a space" in warnings(project.prepare(on_checkpoint()))
    with pytest.raises(UserError, match='needs the symbol " "'):
        project.prepare(on_checkpoint(tokenizer={"vocabulary": "checkpoint"}))


def test_turkish_capitals_follow_the_language_where_a_row_gives_no_sign(project):
    build_wav2vec2(Path("checkpoint"))
    assert labels(project.prepare(with_transcripts(["irmak", "su"], data={"language": "tr"}))) == [*"ırmak"]
