import random

import pytest

from snaketune.evaluation.suspects import Judged

WORDS = "morgen fährt der letzte zug nach hamburg weil viele leute ihre kinder besuchen wollen und niemand gern wartet"


def ranking(pairs, capped=()):
    records = [
        {"id": name, "reference": said, "hypothesis": heard, "hit_length_cap": name in capped}
        for name, (said, heard) in pairs.items()
    ]
    return Judged.of(records, "basic", {}).ranking()


@pytest.mark.parametrize("misspelt", [0.03, 0.2])
def test_each_kind_of_wrong_label_ranks_above_a_models_own_errors_and_is_named(misspelt):
    chance = random.Random(0)

    def sentence(words=12):
        return " ".join(chance.choices(WORDS.split(), k=words))

    def heard(text):
        return "".join(chance.choice("aeinrst") if chance.random() < misspelt else letter for letter in text)

    pairs = {f"right {number}": (text := sentence(chance.randint(1, 30)), heard(text)) for number in range(60)}
    first, second = sentence(6), sentence(6)
    wrong = {
        "the transcript is of other audio": (
            "Six quick foxes jumped off a very dusty box of old pyjamas.",
            heard(sentence(10)),
        ),
        "speech is missing from the transcript": (first, heard(f"{first} {second}")),
        "words of the transcript were not heard": (
            f"{first} obwohl sowieso plötzlich {second}",
            heard(f"{first} {second}"),
        ),
        "no speech was heard": (first, ""),
    }
    ranked = ranking(pairs | wrong)
    assert {row["id"]: row["reason"] for row in ranked[:4]} == {reason: reason for reason in wrong}
    assert [row["score"] for row in ranked] == sorted((row["score"] for row in ranked), reverse=True)


def test_case_digits_and_a_repetition_loop_count_for_less_than_missing_words():
    pairs = {
        "case": ("Der Zug fährt, morgen!", "der zug fährt morgen"),
        "digits": ("Er kam neunzehnhundertachtzig nach Hamburg", "Er kam 1980 nach Hamburg"),
        "loop": ("Der Zug fährt morgen", "Der Zug fährt" + " fährt" * 80),
        "missing": ("Der Zug fährt", "Der Zug fährt morgen nach Hamburg"),
        "silence": ("", ""),
    }
    ranked = ranking(pairs, capped={"loop"})
    assert ranked[0]["id"] == "missing"
    assert {row["id"] for row in ranked if row["reason"] == "audio and transcript agree"} == {"case", "silence"}


def test_a_number_does_not_excuse_the_rest_of_a_wrong_label():
    said = "Six quick foxes jumped off a very dusty box of old pyjamas in {}."
    heard = "morgen fährt der letzte zug nach hamburg weil viele leute warten"
    right = {f"right {number}": (heard, heard) for number in range(4)}
    ranked = ranking(right | {"digits": (said.format(1990), heard), "letters": (said.format("July"), heard)})
    scores = {row["id"]: row["score"] for row in ranked}
    assert scores["digits"] > 0.75 * scores["letters"]
