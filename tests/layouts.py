"""Tiny random checkpoints that are laid out like the large ones that people choose."""

from pathlib import Path

import torch
import transformers

from snaketune.utils.files import read_json, write_json
from tests.tiny import LANGUAGES, TINY_WHISPER, build_whisper


def build_w2v_bert(folder, **entries):
    """Like facebook/w2v-bert-2.0: no head, no vocabulary, and features that are padded with ones."""
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    settings = {"apply_spec_augment": False, "mask_time_length": 3, "layerdrop": 0.5, "initializer_range": 0.2}
    transformers.Wav2Vec2BertModel(transformers.Wav2Vec2BertConfig(**shape, **settings, **entries)).save_pretrained(
        folder
    )
    transformers.SeamlessM4TFeatureExtractor(padding_value=1).save_pretrained(folder)
    return str(folder)


def build_whisper_v3(folder, decoder_layers, **generation):
    """128 mel bins, and one more language, which moves every later token. turbo and distil have a shallow decoder."""
    shape = TINY_WHISPER | {"num_mel_bins": 128, "encoder_layers": 3, "decoder_layers": decoder_layers}
    build_whisper(folder, shape=shape, codes=[*LANGUAGES, "yue"])
    file = Path(folder, "generation_config.json")
    stored = read_json(file)
    forced = [[1, None], [2, stored["task_to_id"]["transcribe"]]]
    write_json(file, stored | {"forced_decoder_ids": forced, "max_initial_timestamp_index": 50} | generation)
    return str(folder)
