"""`snaketune forecast`"""

import csv
import io

import pytest

from snaketune.cli import commands as cli

POINTS = [(size, round(0.1 + 3 * size**-0.5, 5)) for size in (100, 200, 400, 800, 1600)]
CLEAN = "size,value\n" + "".join(f"{size},{value}\n" for size, value in POINTS)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def forecast(content, *options):
        path = tmp_path / "curve.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        monkeypatch.setattr("sys.argv", ["snaketune", "forecast", str(path), *options])
        cli.main()
        printed = capsys.readouterr().out
        return list(csv.DictReader(io.StringIO(printed))) if "--csv" in options else printed

    return forecast


def width(row):
    return float(row["high"]) - float(row["low"])


def test_twice_and_four_times_the_largest_size(run):
    rows = run(CLEAN, "--csv")
    assert list(rows[0]) == ["curve", "size", "value", "low", "high", "reason"]
    assert [(row["curve"], row["size"], row["reason"]) for row in rows] == [("", "3200", ""), ("", "6400", "")]
    for row in rows:
        assert float(row["low"]) < 0.1 + 3 * int(row["size"]) ** -0.5 < float(row["high"])
    assert run(CLEAN).startswith(f"At 3,200: {float(rows[0]['value']):.4g} (95% band ")


def test_each_curve_has_its_own_forecast_or_reason(run):
    curves = {
        "good": POINTS,
        "=short": POINTS[:2],
        "accuracy": [(size, 1 - value) for size, value in POINTS],
        "zero": [*POINTS[:4], (1600, 0)],
        "untouched": [(0, 1)],
    }
    lines = sorted(f"{size},{name},{value}\n" for name, points in curves.items() for size, value in points)
    rows = {row["curve"]: row for row in run("size,curve,value\n" + "".join(lines), "--csv", "--at", "3200")}
    assert rows.pop("good") == run(CLEAN, "--csv")[0] | {"curve": "good"}
    assert {row["value"] + row["low"] + row["high"] for row in rows.values()} == {""}
    for name, reason in {
        "'=short": "fewer",
        "accuracy": "lower is better",
        "zero": "above zero",
        "untouched": "fewer",
    }.items():
        assert reason in rows[name]["reason"]


def test_sizes_outside_the_forecast_get_a_reason(run):
    below, inside, beyond = run(CLEAN, "--at", "50", "2e3", "10000").splitlines()
    assert "no forecast, because the size is below" in below
    assert inside.startswith("At 2,000: 0.16")
    assert "more than 4 times" in beyond


def test_intervals_seeds_and_the_untouched_model_count(run):
    plain = run(CLEAN, "--csv")[0]
    intervals = "".join(f"{size},{value},{0.85 * value},{1.15 * value}\n" for size, value in POINTS)
    assert width(run("size,value,low,high\n" + intervals, "--csv")[0]) > 3 * width(plain)
    seeds = "".join(f"{size},{1.1 * value}\n" for size, value in POINTS)
    assert width(run(CLEAN + seeds, "--csv")[0]) > 3 * width(plain)
    assert float(run(CLEAN + "0,0.42\n", "--csv")[0]["value"]) < float(plain["value"])


def test_a_file_from_a_spreadsheet_gives_the_clean_files_result(run):
    rows = "".join(f'"{size}", {value} ,note,\r\n' for size, value in reversed(POINTS))
    assert run(f"\ufeffSize, Value ,Remark,\r\n{rows},,,\r\n\r\n") == run(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "must begin with a line"),
        ("size,value\n", "no rows"),
        (CLEAN.replace(",", ";"), "with a comma between them. It begins with 'size;value'"),
        ("size,value,value\n1,2,3", "two columns named value"),
        (CLEAN + "3,200,0.1\n", "line 7: it has more cells"),
        (CLEAN + "3200,12%\n", "line 7: value is '12%'"),
        (CLEAN + "3200,nan\n", "value is 'nan'"),
        (CLEAN + "3200\n", "value is empty"),
        (CLEAN + "-1,1\n", "negative"),
        ("size,value,low,high\n1,2,3,4", "between low and high"),
        ("size,value,low\n1,2,1", "high is empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_gets_a_message(run, content, message):
    with pytest.raises(SystemExit, match=message):
        run(content)


@pytest.mark.parametrize("size", ["0", "nan", "inf"])
def test_a_bad_size_gets_a_message(run, size):
    with pytest.raises(SystemExit, match="above zero"):
        run(CLEAN, "--at", size)
