import math
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from snaketune.evaluation.ngram.beam_search import (
    BeamSearch,
    NgramModel,
    Pruning,
    Weights,
    likeliest_symbols,
    load_kenlm,
)
from snaketune.evaluation.ngram.kneser_ney import write_arpa
from snaketune.evaluation.ngram.tuning import decoder, tune

UNPRUNED = Pruning(beams=10**9, least_symbol=0, least_beam=0)
LETTERS = ["", " ", *"abcdefghijklmnopqrstuvwxyz"]
TEXT = ["the cat sat on the mat", "the cat ate", "a ball fell on the mat", "the cat sat"]


def model_of(tmp_path, text, symbols=LETTERS, by_character=False):
    write_arpa(map(str.split, text), 3, tmp_path / "lm.arpa")
    return NgramModel(tmp_path / "lm.arpa", symbols, by_character)


def heard(text, doubts=None, symbols=LETTERS):
    """Each letter for a frame and then a blank. `doubts` has the letter that comes a close second at a position."""
    logits = np.full((2 * len(text), len(symbols)), -12.0)
    logits[1::2, 0] = 0
    for at, letter in enumerate(text):
        logits[2 * at, symbols.index(letter)] = 0
    for at, letter in (doubts or {}).items():
        logits[2 * at, symbols.index(letter)] = -1
    return log_softmax(logits, axis=1)


def best(model, log_probs, weights=(0.8, 1, 1)):
    return BeamSearch(model, Weights(*weights)).hypotheses(*likeliest_symbols(log_probs))[0].text


@pytest.mark.parametrize("by_character", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_every_transcripts_score_is_the_sum_over_all_its_paths(tmp_path, seed, by_character):
    random = np.random.default_rng(seed)
    symbols = list(random.permutation(["", " ", "a", "b", *[[], [""], ["ab"]][seed % 3 if not by_character else 0]]))
    text = ["a | b a", "a a", "a | a b"] if by_character else ["a ab", "ab ab aa", "ba a"]
    model, weights = model_of(tmp_path, text, symbols, by_character), Weights(*random.uniform(0, 2, 3))
    log_probs = log_softmax(2 * random.standard_normal((1 + seed, len(symbols))), axis=1).astype(np.float32)
    paths = defaultdict(list)
    for path in product(range(len(symbols)), repeat=len(log_probs)):
        spelled = "".join(symbols[id_] for id_, _ in groupby(path))
        paths[" ".join(spelled.split())].append(log_probs[np.arange(len(path)), path].sum(dtype=float))
        if by_character and spelled.strip() and spelled.endswith(" "):  # There the last space is a token like any.
            paths[" ".join(spelled.split()) + " "].append(paths[" ".join(spelled.split())].pop())
    kenlm, expected = load_kenlm(tmp_path / "lm.arpa"), defaultdict(list)
    for transcript, scores in paths.items():
        words = list(transcript.replace(" ", "|")) if by_character else transcript.split()
        added = weights.language_model * math.log(10) * kenlm.score(" ".join(words)) + weights.word_bonus * len(words)
        added -= weights.unknown_penalty * sum(len(word) for word in words if word not in kenlm)
        expected[transcript.strip()] += [score + added for score in scores]

    found = BeamSearch(model, weights, UNPRUNED).hypotheses(*likeliest_symbols(log_probs))

    totals = {transcript: logsumexp(scores) for transcript, scores in expected.items()}
    assert {each.text: each.score for each in found} == pytest.approx(totals, abs=1e-4)
    assert best(model, log_probs, weights) == max(totals, key=totals.get)


def test_it_mends_spelling_and_spaces_but_can_write_a_new_word(tmp_path):
    model = model_of(tmp_path, TEXT)
    assert best(model, heard("the kat sat", {4: "c"})) == "the cat sat"
    assert best(model, heard("thexcat sat", {3: " "})) == "the cat sat"
    assert best(model, heard("a ball fell")) == "a ball fell"
    assert best(model, heard("the zebra sat")) == "the zebra sat"
    assert best(model, heard("  ")) == ""


def test_the_context_decides_between_two_known_words(tmp_path):
    model = model_of(tmp_path, TEXT)
    assert best(model, heard("the cat mat", {8: "s"})) == "the cat sat"
    assert best(model, heard("on the sat", {7: "m"})) == "on the mat"


@pytest.mark.parametrize("text", [[line.upper() for line in TEXT], [line.capitalize() for line in TEXT]])
def test_the_models_case_need_not_be_the_heads(tmp_path, text):
    assert best(model_of(tmp_path, text), heard("thexkat sat", {3: " ", 4: "c"})) == "the cat sat"
    capitals = [letter.upper() for letter in LETTERS]
    assert best(model_of(tmp_path, text, capitals), heard("THE KAT", {4: "C"}, capitals)) == "THE CAT"


def test_a_closed_vocabulary_can_still_write_a_new_word(tmp_path):
    model_of(tmp_path, TEXT)
    lines = [line for line in (tmp_path / "lm.arpa").read_text().splitlines() if "<unk>" not in line]
    lines[1] = f"ngram 1={int(lines[1].partition('=')[2]) - 1}"
    (tmp_path / "lm.arpa").write_text("\n".join(lines) + "\n")
    assert best(NgramModel(tmp_path / "lm.arpa", LETTERS, False), heard("the dog"), (0.5, 1, 0)) == "the dog"


def test_a_long_recording_is_mended_to_its_end(tmp_path):
    said = "the cat sat on the mat " * 150
    doubts = {at: "c" for at, letter in enumerate(said) if letter == "c"}
    assert best(model_of(tmp_path, TEXT), heard(said.replace("c", "k"), doubts)) == said.strip()


def test_a_label_has_the_frame_of_its_peak_not_of_an_early_hint(tmp_path):
    log_probs = np.concatenate([np.repeat(heard("a")[1:], 50, axis=0), heard("the cat")])
    log_probs[3, LETTERS.index("t")] = -5
    emissions = BeamSearch(model_of(tmp_path, TEXT), Weights(0.8, 1, 1))(log_probs)
    assert emissions == [(LETTERS.index(letter), 50 + 2 * at) for at, letter in enumerate("the cat")]


@pytest.mark.parametrize("processes", [1, 2])
def test_tuning_trusts_the_model_as_far_as_validation_allows(tmp_path, processes):
    clips = [likeliest_symbols(heard("the kat sat", {4: "c"})), likeliest_symbols(heard("the cat mat", {8: "s"}))]
    with decoder(model_of(tmp_path, TEXT), processes) as decode:
        for references in (["the cat sat", "the cat sat"], ["the cat sat", "the cat mat"]):
            weights, errors = tune(decode, clips, references, "wer")
            assert (errors, decode(weights, clips)) == (0, references)
