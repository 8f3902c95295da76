"""The registered model gives what plain transformers gives, for each task."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from snaketune.tasks.speech.transcriber import WhisperTranscriber
from snaketune.utils.files import write_json
from tests.text_models import build_encoder, build_encoder_decoder, sentences
from tests.tracking.made_up import NAME, PATHS, experiment, finish, log_all, point
from tests.tracking.processes import arguments
from tests.tracking.reading import mlflow

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
AUDIO = np.random.default_rng(0).uniform(-0.5, 0.5, 16_000).astype(np.float32)


def champion_of(task, *parts):
    settings, folder = experiment(task), PATHS.point(point("50")).published.model
    finish(settings, point("50"))
    for part in parts:
        part.save_pretrained(folder)
    log_all(settings)
    shutil.rmtree(folder)
    return mlflow.pyfunc.load_model(f"models:/{NAME}@champion")


def number_tokenizer(*special):
    backend = Tokenizer(models.WordLevel({str(n): n for n in range(20)}, unk_token="0"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, **{f"{name}_token": f"<{name}>" for name in special}
    )


@pytest.fixture(autouse=True)
def seeded(project):
    torch.manual_seed(0)


def test_a_causal_model_continues_text_within_its_context():
    config = transformers.GPT2Config(
        vocab_size=20, n_positions=8, bos_token_id=None, eos_token_id=None, initializer_range=1.0, **SMALL
    )
    model = transformers.GPT2LMHeadModel(config).eval()
    ids = [3, 4]
    while len(ids) < 8:
        ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))

    champion = champion_of("causal_lm", model, number_tokenizer())

    assert champion.predict(["3 4"]) == [" ".join(map(str, ids))]
    table = pd.DataFrame({"text": ["3 4"]})
    assert champion.predict(table, params={"max_new_tokens": 1}) == [f"3 4 {ids[2]}"]


def test_a_masked_model_fills_the_mask():
    config = transformers.RobertaConfig(vocab_size=21, intermediate_size=16, **SMALL)
    model = transformers.RobertaForMaskedLM(config).eval()
    chances = model(torch.tensor([[3, 20, 4]])).logits[0, 1].softmax(-1)

    [candidates] = champion_of("masked_lm", model, number_tokenizer("mask")).predict("3 <mask> 4")

    assert candidates[0]["token"] == chances.argmax()
    assert candidates[0]["score"] == pytest.approx(chances.max().item(), rel=1e-4)


def test_a_classifier_takes_texts_and_pairs():
    plain = transformers.pipeline("text-classification", build_encoder("encoder", list("abcdef")))
    champion, texts = champion_of("text_classification", plain.model, plain.tokenizer), sentences(8)
    pairs = pd.DataFrame({"text": texts, "text_pair": texts[::-1]})
    assert champion.predict(texts) == [each["label"] for each in plain(texts)]
    assert champion.predict(pairs) == [each["label"] for each in plain(pairs.to_dict("records"))]
    assert champion.predict(pairs) != champion.predict(texts)


def test_an_encoder_decoder_answers():
    folder = build_encoder_decoder("bart", "bart")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    [ids] = model.generate(tokenizer("bär dach", return_tensors="pt").input_ids)
    expected = tokenizer.decode(ids, skip_special_tokens=True)
    assert expected and champion_of("text_seq2seq", model, tokenizer).predict("bär dach") == [expected]


def test_a_ctc_model_takes_files_and_arrays(tmp_path):
    write_json(tmp_path / "vocab.json", {c: n for n, c in enumerate(["<pad>", "<unk>", "|", *"abcde"])})
    tokenizer = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json", bos_token=None, eos_token=None)
    processor = transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer)
    config = transformers.Wav2Vec2Config(vocab_size=8, conv_dim=[8] * 7, intermediate_size=16, **SMALL)
    model = transformers.Wav2Vec2ForCTC(config).eval()

    def transcript(samples):
        inputs = processor(audio=samples, sampling_rate=16_000, return_tensors="pt")
        return tokenizer.decode(model(**inputs).logits[0].argmax(-1))

    soundfile.write("stereo.wav", np.stack([AUDIO, AUDIO], axis=1), 8000, subtype="FLOAT")
    champion = champion_of("speech_ctc", model, processor)

    assert len(transcript(AUDIO)) > 5
    assert champion.predict(AUDIO) == [transcript(AUDIO)]
    slowed = transcript(soxr.resample(AUDIO, 8000, 16_000))
    assert champion.predict(["stereo.wav", {"array": AUDIO, "sampling_rate": 8000}]) == [slowed, slowed]


def test_whisper_takes_short_and_long_clips():
    letters = {letter: number for number, letter in enumerate("abcdefgh")}
    tokenizer = transformers.WhisperTokenizer(vocab=letters | {"<|endoftext|>": 8}, merges=[])
    prefix = ["<|startoftranscript|>", "<|startofprev|>", "<|notimestamps|>"]
    tokenizer.add_special_tokens({"extra_special_tokens": prefix})
    ids = {"bos_token_id": 8, "eos_token_id": 8, "pad_token_id": 8, "decoder_start_token_id": 9}
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.WhisperConfig(vocab_size=12 + 1501, d_model=8, init_std=1.0, **ids, **halves)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config = transformers.GenerationConfig(
        **ids, no_timestamps_token_id=11, max_new_tokens=4, suppress_tokens=list(range(8, 1512))
    )
    processor = transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(), tokenizer)
    features = processor(audio=AUDIO, sampling_rate=16_000, return_tensors="pt").input_features
    expected = tokenizer.decode(model.generate(features)[0], skip_special_tokens=True)

    champion = champion_of("speech_seq2seq", model, processor)

    assert expected and champion.predict([AUDIO]) == [expected]
    long = np.tile(AUDIO, 31)
    assert champion.predict(long) == [
        WhisperTranscriber(model, processor.feature_extractor, tokenizer).transcribe(long).text
    ]


@pytest.mark.slow
def test_registering_imports_no_torch():
    finish(experiment(), point("50"))
    code = "import runpy, sys; runpy.run_module('snaketune.steps.main', run_name='__main__'); "
    code += "print(*sys.modules)"
    params = arguments("log_experiment")

    words = subprocess.run([sys.executable, "-c", code, *params], capture_output=True, text=True).stdout.split()

    assert f"models:/{NAME}@champion" in words
    assert not {"torch", "transformers"} & set(words)
