"""Tiny checkpoints and corpora for classification and for text to text."""

import csv
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from snaketune.cli.selftest.materials import WORDS
from snaketune.config.load import merged

CLASSES = ["animal", "other", "thing"]
_CLASS_OF = {"bär": "animal", "eule": "animal", "igel": "animal", "dach": "thing", "kahn": "thing"}
_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
_SIDES = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
_BART = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in _SIDES.items()}
_BART |= {"d_model": 16, "max_position_embeddings": 40, "decoder_start_token_id": 1, "init_std": 0.3}
_BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
_BERT |= {"max_position_embeddings": 40, "initializer_range": 0.3}


def _save_tokenizer(folder, single, **options):
    tokens = ["<pad>", "</s>", "<unk>", "<s>", *WORDS]
    backend = Tokenizer(models.WordLevel({token: id_ for id_, token in enumerate(tokens)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(single, f"{single} $B:1 </s>:1", [("</s>", 1), ("<s>", 3)])
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "bos_token": "<s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special, **options).save_pretrained(folder)
    torch.manual_seed(0)
    return {"vocab_size": len(tokens), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 3}


def build_encoder(folder, classes=None, kind="bert"):
    """With `classes` it has a head."""
    names = ["input_ids", *["token_type_ids"] * (kind == "bert"), "attention_mask"]
    entries = _BERT | _save_tokenizer(folder, "<s> $A </s>", model_input_names=names)
    entries |= {"id2label": dict(enumerate(classes))} if classes else {}
    auto = transformers.AutoModelForSequenceClassification if classes else transformers.AutoModelForMaskedLM
    auto.from_config(transformers.AutoConfig.for_model(kind, **entries)).save_pretrained(folder)
    return str(folder)


def build_encoder_decoder(folder, kind="t5"):
    """Its generation config asks for what no score should use."""
    entries = (_T5 if kind == "t5" else _BART) | _save_tokenizer(folder, "$A </s>" if kind == "t5" else "<s> $A </s>")
    model = transformers.AutoModelForSeq2SeqLM.from_config(transformers.AutoConfig.for_model(kind, **entries))
    model.generation_config.update(num_beams=3, no_repeat_ngram_size=2, min_length=9)
    model.save_pretrained(folder)
    return str(folder)


def sentences(count=90):
    random = np.random.default_rng(0)
    return list(dict.fromkeys(" ".join(random.choice(WORDS, random.integers(2, 9))) for _ in range(2 * count)))[:count]


def class_of(text):
    return _CLASS_OF.get(text.split()[0], "other")


def write_table(path, header, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def build_text_materials(folder):
    build_encoder(folder / "bert")
    build_encoder_decoder(folder / "t5")
    write_table(folder / "classes.csv", ["text", "label"], [(text, class_of(text)) for text in sentences()])
    answers = [(text, " ".join(text.split()[: 1 + len(text) % 3])) for text in sentences()]
    write_table(folder / "pairs.csv", ["prompt", "completion"], answers)


def text_experiment(task, **sections):
    source, model = ("classes.csv", "bert") if task == "text_classification" else ("pairs.csv", "t5")
    settings = {
        "task": task,
        "data": {"source": f"materials/{source}", "validation_size": 4, "test_size": 7},
        "model": {"pretrained": f"materials/{model}"},
        "train": {"steps": 4, "batch_size": 6, "learning_rate": 1e-3, "precision": "fp32", "eval_steps": 100},
    }
    return merged(settings | ({"evaluate": {"answer_tokens": 8}} if task == "text_seq2seq" else {}), sections)
