"""Tiny random checkpoints of the speech models that run through their own processor and `forward`."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from snaketune.cli.selftest.materials import WORDS, experiment

_CONFORMER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
_CONFORMER |= {"num_mel_bins": 16, "subsampling_conv_channels": 4, "initializer_range": 0.2, "layerdrop": 0.3}
_DECODER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "initializer_range": 0.2}
_DECODER |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
_QWEN_TEMPLATE = (
    "{% for m in messages %}<s>{% for c in m.content %}{{ '<a><audio></a>' if c.type == 'audio' else c.text }}"
    "{% endfor %}</s>{% endfor %}"
)
_CANARY_TEMPLATE = "<s><{{ messages[0].content[1].source_language }}>"


def _tokenizer(kind=transformers.PreTrainedTokenizerFast, further=(), **options):
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    texts = [*WORDS, *([f"{word.capitalize()}." for word in WORDS] + ["language German"]) * bool(further)]
    backend.train_from_iterator(texts, trainers.BpeTrainer(special_tokens=["<unk>", *further], show_progress=False))
    torch.manual_seed(0)
    return kind(tokenizer_object=backend, unk_token="<unk>", pad_token="<pad>", **options)


def _save(folder, model, processor):
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.running_mean.normal_(0, 0.1)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def _ids(tokenizer):
    return {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": tokenizer.pad_token_id, "vocab_size": len(tokenizer)}


def build_parakeet(folder):
    tokenizer = _tokenizer(transformers.ParakeetTokenizer)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    model = transformers.ParakeetForCTC(transformers.ParakeetCTCConfig(encoder_config=dict(_CONFORMER), **ids))
    return _save(folder, model, transformers.ParakeetProcessor(transformers.ParakeetFeatureExtractor(16), tokenizer))


def build_moonshine(folder):
    tokenizer = _tokenizer(further=["<s>", "</s>"])
    sides = {
        f"{side}_num_{name}": 2 for side in ("encoder", "decoder") for name in ("hidden_layers", "attention_heads")
    }
    shape = {"hidden_size": 20, "intermediate_size": 32, "max_position_embeddings": 28, "initializer_range": 0.2}
    config = transformers.MoonshineConfig(**sides, **shape, **_ids(tokenizer), partial_rotary_factor=0.8)
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=False, return_attention_mask=True)
    model = transformers.MoonshineForConditionalGeneration(config)
    return _save(folder, model, transformers.Wav2Vec2Processor(extractor, tokenizer))


def build_canary(folder):
    tokenizer = _tokenizer(further=["<s>", "</s>", "<de>", "<en>"])
    decoder = _DECODER | _ids(tokenizer) | {"max_position_embeddings": 28}
    parts = {"encoder_config": _CONFORMER | {"model_type": "parakeet_encoder"}, "decoder_config": decoder}
    config = transformers.CanaryConfig(**parts, **_ids(tokenizer), decoder_start_token_id=1, initializer_range=0.2)
    processor = transformers.CanaryProcessor(transformers.ParakeetFeatureExtractor(16), tokenizer, _CANARY_TEMPLATE)
    return _save(folder, transformers.CanaryForConditionalGeneration(config), processor)


def build_qwen3_asr(folder):
    named = {"audio_token": "<audio>", "audio_bos_token": "<a>", "audio_eos_token": "</a>"}
    further = ["<s>", "</s>", "<asr_text>", *named.values()]
    tokenizer = _tokenizer(further=further, extra_special_tokens=named, eos_token="</s>")
    audio = {"num_mel_bins": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
    audio |= {"d_model": 16, "output_dim": 16, "downsample_hidden_size": 4, "initializer_range": 0.2}
    config = transformers.Qwen3ASRConfig(
        audio_config=audio,
        text_config=_DECODER | _ids(tokenizer) | {"max_position_embeddings": 48},
        audio_token_id=tokenizer.audio_token_id,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=[tokenizer.pad_token_id, 2],
        initializer_range=0.2,
    )
    processor = transformers.Qwen3ASRProcessor(transformers.Qwen3ASRFeatureExtractor(16), tokenizer, _QWEN_TEMPLATE)
    return _save(folder, transformers.Qwen3ASRForConditionalGeneration(config), processor)


BUILDERS = {
    "parakeet": build_parakeet,
    "moonshine": build_moonshine,
    "canary": build_canary,
    "qwen3_asr": build_qwen3_asr,
}


def speech_experiment(family, **sections):
    """It builds the checkpoint in the working directory."""
    settings = experiment("speech_ctc" if family == "parakeet" else "speech_seq2seq", **sections)
    settings["model"]["pretrained"] = BUILDERS[family](family)
    return settings
