"""KenLM reads the estimated models, and answers the queries."""

import random
import shutil
import subprocess
from collections import Counter
from itertools import product

import kenlm
import pytest

from snaketune.evaluation.ngram import kneser_ney
from snaketune.evaluation.ngram.beam_search import load_kenlm
from snaketune.evaluation.ngram.held_out import HeldOut
from snaketune.evaluation.ngram.kneser_ney import write_arpa
from snaketune.utils.errors import UserError


def zipf_text(sentences, words):
    draw, names = random.Random(0), [f"w{number}" for number in range(words)]
    weights = [1 / (rank + 1) ** 1.2 for rank in range(words)]
    return [draw.choices(names, weights, k=1 + int(12 * draw.random())) for _ in range(sentences)]


def entries(arpa):
    rows = (line.split("\t") for line in arpa.read_text().splitlines() if "\t" in line)
    return {cells[1]: (float(cells[0]), float(cells[2]) if cells[2:] else 0.0) for cells in rows}


@pytest.mark.parametrize("order", [2, 3, 6])
@pytest.mark.parametrize(
    "sentences",
    [zipf_text(10, 6), zipf_text(300, 400), [["ja"]], [["licht", "an"]] * 50, [["a", "<unk>", "</s>", "b"], ["<s>"]]],
    ids=["ten", "hundreds", "one word", "repeated", "markers"],
)
def test_the_probabilities_after_any_context_sum_to_one(tmp_path, sentences, order):
    write_arpa(sentences, order, tmp_path / "lm.arpa")
    model = load_kenlm(tmp_path / "lm.arpa")
    words = sorted({"<unk>", "</s>", *(word for sentence in sentences for word in sentence)} - {"<s>"})
    seen = [sentence[:length] for sentence in sentences[:10] for length in range(len(sentence) + 1)]
    for context in [*seen, *product(words[1:4], repeat=2)]:
        state = kenlm.State()
        model.BeginSentenceWrite(state)
        for word in context:
            model.BaseScore(state, word, state := kenlm.State())
        assert sum(10 ** model.BaseScore(state, word, kenlm.State()) for word in words) == pytest.approx(1, abs=1e-4)


def test_it_gives_what_lmplz_gave(tmp_path):
    """`lmplz -o 3` of KenLM 0.3.0 on this text."""
    write_arpa(zipf_text(2000, 3000), 3, tmp_path / "lm.arpa")
    ours = entries(tmp_path / "lm.arpa")
    assert Counter(len(ngram.split()) for ngram in ours) == {1: 1372, 2: 6479, 3: 10462}
    expected = {
        "<unk>": (-3.7862248, 0),
        "</s>": (-1.1698315, 0),
        "w0": (-1.1071823, -0.5308131),
        "w40": (-2.4650743, -0.2640393),
        "w3 </s>": (-0.8917702, 0),
        "w0 w1": (-1.2274187, -0.3893396),
        "<s> w0": (-0.6170197, -0.43253276),
        "w1 w0 </s>": (-0.73585016, 0),
        "w0 w1 w0": (-0.71787816, 0),
        "<s> w0 w0": (-0.6342372, 0),
    }
    for ngram, scores in expected.items():
        assert ours[ngram] == pytest.approx(scores, abs=1e-4)


@pytest.mark.skipif(not shutil.which("lmplz"), reason="KenLM's lmplz is not installed")
@pytest.mark.parametrize(("sentences", "words", "order"), [(2000, 3000, 3), (2000, 3000, 5), (10, 6, 3)])
def test_every_entry_is_that_of_lmplz(tmp_path, sentences, words, order):
    text = zipf_text(sentences, words)
    write_arpa(text, order, tmp_path / "ours.arpa")
    command = ["lmplz", "-o", str(order), "-S", "50M", "--discount_fallback", "--arpa", tmp_path / "theirs.arpa"]
    subprocess.run(command, input="".join(" ".join(line) + "\n" for line in text), text=True, check=True)
    ours, theirs = entries(tmp_path / "ours.arpa"), entries(tmp_path / "theirs.arpa")
    assert ours.keys() == theirs.keys()
    assert max(abs(one - other) for key in ours for one, other in zip(ours[key], theirs[key], strict=True)) < 1e-4


def test_too_much_text_is_refused_before_the_rest_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(kneser_ney, "MAX_TOKENS", 100)
    with pytest.raises(UserError, match="max_rows"):
        write_arpa(iter(lambda: ["without", "end"], None), 3, tmp_path / "lm.arpa")


@pytest.mark.parametrize(
    ("sentence", "matches"),
    [
        ("ja", True),
        ("ja bitte", False),
        ("a b c d", True),
        ("x a b c d y", True),
        ("x a b c", False),
        ("x 2 3 4 5 6 7 8 9", True),
        ("x 2 3 4 5 6 7 8 y", False),
    ],
)
def test_a_held_out_transcript_is_found_whole_or_by_a_long_run(sentence, matches):
    held_out = HeldOut(map(str.split, ["ja", "a b c d", "0 1 2 3 4 5 6 7 8 9"]), shortest=4)
    assert list(held_out.marked([sentence.split()], list)) == [(sentence.split(), matches)]


@pytest.mark.parametrize("width", range(1, 12))
def test_a_held_out_transcript_is_found_however_the_lines_wrap(width):
    transcript = list("0123456789")
    text = [*"abcdefghijklm", *transcript, *"nopqrstuvwxyz"]
    lines = [text[start : start + width] for start in range(0, len(text), width)]
    marked = list(HeldOut([transcript], shortest=4).marked(lines, list))
    assert marked == [(line, any(map(str.isdigit, line))) for line in lines]
