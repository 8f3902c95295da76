from snaketune.report.render.terminal import print_warnings
from snaketune.store.problems import DataWarning, write_warnings
from tests.data.builders import PATHS, Study, sentences, write_lines


def test_the_doubts_of_every_stage_reach_the_audit_and_the_terminal(capsys):
    study = Study("text", write_lines("a.txt", sentences(50)))
    study.encode("size_all")
    assert study.audit()["warnings"] == []

    PATHS.tokenizer.mkdir()
    write_warnings(
        PATHS.tokenizer, [DataWarning("Odd tokens.", ["a: one\ntwo \x1b[2J", "b", "c", "d"], "data.language: de")]
    )
    for part in ("test", "size_all"):
        write_warnings(PATHS.encoded(part), [DataWarning("Odd rows.")])
    assert [warning["message"] for warning in study.audit()["warnings"]] == ["Odd tokens.", "Odd rows."]

    capsys.readouterr()
    print_warnings([PATHS.name, "not_yet_run"])
    assert capsys.readouterr().out.splitlines() == [
        "",
        "Warning for study: Odd tokens.",
        "    a: one two \\x1b[2J",
        "    b",
        "    c",
        "  In the config: data.language: de",
        "",
        "Warning for study: Odd rows.",
    ]
