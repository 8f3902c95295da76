import csv
import json
import random
import subprocess
import sys
import unicodedata

import jiwer
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.evaluation.error_rates import error_rate
from snaketune.evaluation.normalizers import basic, whisper_english
from snaketune.evaluation.scores import read_rows
from snaketune.evaluation.transcripts import score_transcripts
from snaketune.utils.errors import UserError

PIECES = [
    "Tür",
    "tür",
    "a",
    "B.",
    "don't",
    "कि",
    "日本、語",
    "<script>",
    "=1+1",
    '"',
    ",",
    "\n",
    "\r",
    "NA",
    "007",
]


def clips(references, hypotheses, speakers=None):
    count = len(references)
    return pa.table(
        {
            "id": [f"clip{row}" for row in range(count)],
            "speaker": speakers or [None] * count,
            "seconds": [1.0] * count,
            "reference": references,
            "hypothesis": hypotheses,
            "hit_length_cap": [len(text) > 100 for text in hypotheses],
        }
    )


def random_texts(seed, count=40):
    generator = random.Random(seed)
    return [" ".join(generator.choices(PIECES, k=generator.randrange(8))) for _ in range(count)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Hello,\tWORLD! ", "hello world"),
        ("Don’t say 'no'", "don't say no"),
        ("Straße (groß)", "straße groß"),
        ("İstanbul", "istanbul"),
        ("Sil\u00adbe", "silbe"),
        ("今日は、晴れ です。", "今日は晴れです"),
        ("한국 말", "한국 말"),
        ("Ɛyɛ dɛn?", "ɛyɛ dɛn"),
    ],
)
def test_basic_normalizer(text, expected):
    assert basic(text) == expected


def test_a_vowel_sign_is_an_error_and_a_unicode_form_is_not():
    assert error_rate(["कि"], ["का"], "wer") == 1
    assert error_rate(["tiếng Việt"], [unicodedata.normalize("NFD", "tiếng Việt")], "cer") == 0


def test_whisper_english_knows_numbers_and_spellings():
    assert whisper_english("Mr. Smith's twenty-one colours.") == "mister smith is 21 colors"


def test_the_rate_is_of_totals_and_is_not_clipped():
    assert error_rate(["a", "a b c d e f g h i"], ["x", "a b c d e f g h i"], "wer") == 0.1
    assert error_rate(["a"], ["b b b"], "wer") == 3


def test_validation_imports_nothing_heavy():
    code = (
        "import sys; from snaketune.evaluation.error_rates import error_rate;"
        "error_rate(['a'], ['b'], 'wer', 'whisper_english');"
        "print({'torch', 'pandas', 'scipy', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_id_is_no_formula_in_the_written_file(tmp_path):
    records = clips(["a"], ["a"])
    score_transcripts(records.drop_columns("id").append_column("id", [["=1+1"]]), "basic").write(tmp_path)
    assert (tmp_path / "predictions.csv").read_text().splitlines()[1] == "'=1+1,a,a,a,a"


@pytest.mark.parametrize("normalizer", ["basic", "whisper_english"])
@pytest.mark.parametrize("seed", range(4))
def test_scores_equal_jiwer_on_the_written_file(tmp_path, seed, normalizer):
    references, hypotheses = random_texts(seed), random_texts(seed + 100)
    scores = score_transcripts(clips(references, hypotheses), normalizer)
    scores.write(tmp_path)
    with (tmp_path / "predictions.csv").open(encoding="utf-8", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["id"].removeprefix("clip")))
    assert [row["reference"] for row in rows] == references
    assert [row["hypothesis"] for row in rows] == hypotheses

    columns = [[row[f"{side}_normalized"] for row in rows] for side in ("reference", "hypothesis")]
    words = jiwer.process_words(*columns)
    assert scores.metrics["wer"] == words.wer == error_rate(references, hypotheses, "wer", normalizer)
    assert scores.metrics["cer"] == jiwer.cer(*columns)
    assert scores.metrics["wer_raw"] == jiwer.wer(references, hypotheses)
    for kind in ("substitutions", "deletions", "insertions"):
        assert scores.metrics[kind] == getattr(words, kind)


def test_the_order_of_rows_changes_no_byte(tmp_path):
    rows = clips(random_texts(0), random_texts(1), [f"speaker{row % 31}" for row in range(40)])
    first, second = (score_transcripts(table, "basic") for table in (rows, rows[::-1]))
    first.write(tmp_path / "first")
    second.write(tmp_path / "second")
    assert first.metrics == second.metrics
    for name in ("scores.parquet", "predictions.csv"):
        assert (tmp_path / "first" / name).read_bytes() == (tmp_path / "second" / name).read_bytes()


def test_from_thirty_speakers_on_they_are_resampled():
    def scored(count):
        speakers = [row % count for row in range(600)]
        hypotheses = ["a b" if speaker % 2 else "x y" for speaker in speakers]
        return score_transcripts(clips(["a b"] * 600, hypotheses, list(map(str, speakers))), "basic").metrics

    few, enough = scored(29), scored(30)
    assert (few["interval_over"], few["interval_units"]) == ("rows", 600)
    assert (enough["interval_over"], enough["interval_units"]) == ("speakers", 30)
    assert enough["wer_high"] - enough["wer_low"] > 4 * (few["wer_high"] - few["wer_low"])


@pytest.mark.parametrize(("reference", "hypothesis"), [("a b c", "a b c"), ("a b c", "a x c"), ("...", "a")])
def test_one_clip_rules_nothing_out(reference, hypothesis):
    metrics = score_transcripts(clips([reference], [hypothesis]), "basic").metrics
    assert metrics["wer_low"] == 0
    assert metrics["wer_high"] >= 1
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics


def test_no_errors_is_not_certainty():
    metrics = score_transcripts(clips(["a b c d e"] * 20, ["a b c d e"] * 20), "basic").metrics
    assert metrics["wer"] == metrics["wer_low"] == 0
    assert metrics["wer_high"] == pytest.approx(0.037, abs=0.001)  # Wilson's bound for 0 of 100


def test_empty_and_capped_hypotheses_are_counted():
    metrics = score_transcripts(clips(["a"] * 4, ["", "…", "a " * 60, "a"]), "basic").metrics
    assert (metrics["empty_hypotheses"], metrics["capped_hypotheses"]) == (2, 1)


def test_an_empty_test_set_is_refused():
    with pytest.raises(UserError, match="no usable clips"):
        score_transcripts(clips(["a"], ["a"])[:0], "basic")


def test_a_newer_format_is_refused(tmp_path):
    table = pa.table({"unit": [0]}, metadata={b"snaketune_format": b"2"})
    pq.write_table(table, tmp_path / "scores.parquet")
    with pytest.raises(UserError, match="newer snaketune"):
        read_rows(tmp_path)
