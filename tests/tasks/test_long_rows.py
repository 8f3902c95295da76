import random
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from snaketune.tasks.text import prepare
from snaketune.tasks.text.long_rows import cut_at_spaces, in_pieces
from tests.tiny import experiment

PIECE = 10_000


def prose(chance, words):
    letters = ["abcdefgh", "äöüß", "漢字仮名", "0123456789", "🙂."]
    parts = ("".join(chance.choices(chance.choice(letters), k=chance.randint(1, 9))) for _ in range(words))
    return "".join(part + chance.choice([" ", " ", "  ", "\n\n", ", "]) for part in parts)


@pytest.fixture(scope="module", params=["byte level", "metaspace", "word piece"])
def tokenizer(request):
    options = {"vocab_size": 500, "show_progress": False, "special_tokens": ["<unk>"]}
    if request.param == "word piece":
        made, trainer = Tokenizer(models.WordPiece(unk_token="<unk>")), trainers.WordPieceTrainer(**options)
        made.normalizer, made.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    else:
        made, trainer = Tokenizer(models.BPE(unk_token="<unk>")), trainers.BpeTrainer(**options)
        is_bytes = request.param == "byte level"
        made.pre_tokenizer = pre_tokenizers.ByteLevel() if is_bytes else pre_tokenizers.Metaspace(split=False)
    made.train_from_iterator([*(prose(random.Random(seed), 20) for seed in range(100)), "a" * 64], trainer)
    return made


@pytest.mark.parametrize("kind", ["prose", "one word", "one letter", "gaps"])
def test_pieces_give_the_tokens_of_the_whole_row(tokenizer, kind):
    chance = random.Random(0)
    text = {
        "prose": prose(chance, 8000),
        "one word": "".join(chance.choices("abcd", k=4 * PIECE)),
        "one letter": "b" + "a" * (3 * PIECE + 3),
        "gaps": (" " * 2 * PIECE).join(prose(chance, 900) for _ in range(3)),
    }[kind]
    whole, joined = tokenizer.encode(text, add_special_tokens=False), in_pieces(tokenizer, text, PIECE)
    assert joined.ids == whole.ids and joined.ends.tolist() == [end for _, end in whole.offsets]


def test_no_piece_of_prose_is_longer_than_asked(tokenizer):
    lengths = []

    class Watching:
        def encode(self, text, **options):
            lengths.append(len(text))
            return tokenizer.encode(text, **options)

    in_pieces(Watching(), prose(random.Random(1), 8000), PIECE)
    assert max(lengths) == PIECE and len(lengths) > 4


def test_encoding_never_hands_the_tokenizer_a_long_row_whole(project, monkeypatch):
    lengths, start = [], prepare.TextEncoder.__init__

    class Watching:
        def __init__(self, tokenizer):
            self.tokenizer = tokenizer

        def __getattr__(self, name):
            def watched(texts, **options):
                lengths.extend(map(len, [texts] if isinstance(texts, str) else texts))
                return method(texts, **options)

            method = getattr(self.tokenizer, name)
            return watched if name.startswith("encode") else method

    def start_watching(encoder, *arguments):
        start(encoder, *arguments)
        encoder.tokenizer = Watching(encoder.tokenizer)

    monkeypatch.setattr(prepare.TextEncoder, "__init__", start_watching)
    rows = [" ".join(prose(random.Random(seed), 40_000 if seed == 0 else 20).split()) for seed in range(40)]
    Path("rows.txt").write_text("\n".join(rows), encoding="utf-8")
    project.prepare(experiment("causal_lm", data={"source": "rows.txt"}, model={"config": {"vocab_size": 280}}))
    assert len(rows[0]) / 4 < max(lengths) < len(rows[0]) / 2


def test_a_long_row_is_cut_for_learning_only_where_its_words_stay_the_same():
    from tokenizers.pre_tokenizers import ByteLevel

    def words(texts):
        return [word for text in texts for word, _ in ByteLevel(add_prefix_space=False).pre_tokenize_str(text)]

    text = "It's  3 o'clock,\n über - all! 's " * 20
    for piece in range(1, 30):
        assert len(pieces := cut_at_spaces([text], piece)) > 10
        assert words(pieces) == words([text])
