import pytest

from snaketune.report.analysis.spelling import conventions
from snaketune.report.analysis.transcripts import stretches
from tests.report.studies import Study


@pytest.mark.parametrize(
    ("reference", "hypothesis", "metric", "name"),
    [
        ("كَتَبَ الدَّرْسَ", "كتب الدرس", "wer", "diacritics and vowel marks"),
        ("ёлка и ёж", "елка и еж", "wer", "diacritics and vowel marks"),
        ("große füße", "grosse füsse", "wer", "letters such as ß or ä spelled out"),
        ("an e mail on line", "an email online", "wer", "spaces, hyphens and apostrophes"),
        ("我们学习汉语", "我們學習漢語", "cer", "simplified against traditional characters"),
        ("добар дан", "dobar dan", "wer", "one script against another"),
        ("कुल कील", "कल किल", "wer", None),
        ("我们学习汉语", "我们学会英语", "cer", None),
        ("hold short now", "fold shirt now", "wer", None),
    ],
)
def test_a_convention_is_named_and_a_mishearing_is_not(reference, hypothesis, metric, name):
    wrong = [stretch for stretch in stretches(reference, hypothesis, metric) if stretch.errors]
    found = conventions(wrong, by_word=metric == "wer")
    assert [(each.name, each.share) for each in found] == ([(name, 1)] if name else [])


def test_the_report_gives_the_share_and_examples():
    study = Study("swiss").finish()
    study.score(None, edit=lambda row, clip: {"reference": "die strasse ist lang", "hypothesis": "die straße ist bang"})
    [text] = [diagnosis.text for diagnosis in study.findings().diagnoses if diagnosis.title == "Spelling conventions"]
    assert (
        'About 50% of the baseline\'s errors are letters such as ß or ä spelled out: "strasse" against "straße"' in text
    )
