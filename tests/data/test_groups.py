"""`data.sample_by`, against groups that are counted from the manifest."""

import json
import random
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.data.prepare.sample import sample
from snaketune.utils.errors import UserError
from snaketune.workflow.graph import Graph
from snaketune.workflow.params import SampleParams
from tests.data.builders import PATHS, Study, read_sheet, tone, write_audio, write_lines, write_table

pytestmark = pytest.mark.usefixtures("brief_tones")

HELD_OUT = {"validation_size": 3, "test_size": 3, "split_by": "row"}
SHARES = ["0.05", "0.2", "0.5", "0.9", "1"]


def write_texts(column="speaker", groups=12, ungrouped=0, order=0):
    """Group n has n + 1 rows. Returns each id's group."""
    names = [f"name {group}" for group in range(groups) for _ in range(group + 1)] + [""] * ungrouped
    rows = [(f"row{number}", f"sentence number {number}", name) for number, name in enumerate(names)]
    write_table("texts.csv", f"id,text,{column}", random.Random(order).sample(rows, len(rows)))
    return {row_id: name or row_id for row_id, _, name in rows}


def sampled(study, share, seed=0, size="all"):
    point = Point(dataset_size=size, percent_sample=share, seed=seed)
    sample(SampleParams(experiment=PATHS.name, point=point, sample_by=study.data.sample_by))
    return [row["id"] for row in read_sheet(PATHS.point(point).sample_ids)]


def pooled(study, size):
    return [row["id"] for row in study.encode(f"size_{size}")]


def assert_just_enough_whole_groups(ids, among, group_of, goal, amount=lambda _: 1):
    amounts = Counter()
    for row_id in ids:
        amounts[group_of[row_id]] += amount(row_id)
    assert sorted(ids) == sorted(row_id for row_id in among if group_of[row_id] in amounts)
    assert amounts.total() - max(amounts.values()) < goal <= amounts.total()


@pytest.mark.parametrize("column", ["speaker", "author"])
def test_samples_are_whole_groups_and_nest(column):
    group_of = write_texts(column, ungrouped=9)
    study = Study("text", "texts.csv", sample_by=column, **HELD_OUT)
    pool, halves = pooled(study, "all"), set()
    for seed in range(4):
        smaller = set()
        for share in SHARES:
            ids = sampled(study, share, seed)
            assert_just_enough_whole_groups(ids, pool, group_of, int(len(pool) * Decimal(share)))
            assert smaller <= (smaller := set(ids))
        halves.add(frozenset(sampled(study, "0.5", seed)))
    assert len(halves) == 4
    alone = sum(group_of[row_id] == row_id for row_id in pool)
    assert f"{alone} rows have none" in " ".join(study.audit()["notes"])


def test_pools_are_whole_groups_and_nest():
    group_of = write_texts()
    study = Study("text", "texts.csv", sample_by="speaker", **HELD_OUT)
    train, smaller = study.column("id", "train"), set()
    for size in range(1, len(train) + 1, 5):
        ids = pooled(study, size)
        assert_just_enough_whole_groups(ids, train, group_of, size)
        assert smaller <= (smaller := set(ids))
    pool = pooled(study, 40)
    assert_just_enough_whole_groups(sampled(study, "0.5", size="40"), pool, group_of, len(pool) // 2)
    with pytest.raises(UserError, match="only 72 training rows"):
        pooled(study, 73)


@pytest.mark.parametrize("column", ["speaker", "accent"])
def test_hours_are_reached_by_whole_groups_of_usable_clips(column):
    seconds = {f"{number}.wav": 0.1 + 0.05 * (number % 7) for number in range(90)}
    group_of = {name: f"g{number % 9}" for number, name in enumerate(seconds)}
    for number, (name, length) in enumerate(seconds.items()):
        write_audio(f"set/{name}", tone(200 + 10 * number, length))
    write_table("set/manifest.csv", f"path,text,{column}", [(name, f"clip {name}", group_of[name]) for name in seconds])
    study = Study("speech", "set", sample_by=column, max_seconds=0.37, **HELD_OUT)
    usable = [name for name in study.column("id", "train") if seconds[name] < 0.37]
    for hours in (0.0001, 0.001, 0.003):
        assert_just_enough_whole_groups(pooled(study, f"{hours}h"), usable, group_of, 3600 * hours, seconds.get)
    study.audit()


def test_the_draw_follows_the_seeds_and_not_the_order_of_the_file():
    def drawn(order, seed):
        write_texts(order=order)
        study = Study(
            "text", {"train": "texts.csv", "test": held_out, "validation": other}, sample_by="speaker", seed=seed
        )
        return set(pooled(study, 30)), sampled(study, "0.5", size="30")

    held_out, other = (write_table(f"{name}.csv", "id,text", [(name, f"held out {name}")]) for name in "ab")
    assert drawn(order=0, seed=0) == drawn(order=1, seed=0) != drawn(order=0, seed=1)


@pytest.mark.parametrize("sample_by", ["speaker", "author", "text"])
def test_the_splits_and_the_whole_sample_are_those_of_sampling_by_row(sample_by):
    def prepared(**settings):
        study = Study("text", "texts.csv", split_by="author" if sample_by == "author" else None, **settings)
        pooled(study, "all")
        return study.facts["digest"], {name: study.column("id", name) for name in study.parts}, sampled(study, "1")

    write_texts("author" if sample_by == "author" else "speaker", groups=20)
    assert prepared(sample_by=sample_by) == prepared()


def test_every_format_gives_the_same_groups():
    rows = [{"id": f"r{number}", "text": f"sentence {number}", "Book ID": number % 7} for number in range(60)]
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    write_lines("a.jsonl", map(json.dumps, rows))
    write_table("a.csv", "id,text,Book ID", [(row["id"], row["text"], f" {row['Book ID']} ") for row in rows])
    names = ["a.parquet", "a.jsonl", "a.csv"]
    pools = {frozenset(pooled(Study("text", name, sample_by="book_id", **HELD_OUT), 12)) for name in names}
    assert len(pools) == 1
    assert len({int(row_id[1:]) % 7 for row_id in pools.pop()}) == 2


@pytest.mark.parametrize(
    ("column", "groups", "sample_by", "message"),
    [
        ("author", 12, "autor", "data.sample_by is autor, but the columns are: id, text, author. Did you mean author"),
        ("author", 12, "speaker", r"no training row has one. Name its column with data.columns: \{speaker"),
        ("author", 12, "recording", "no training row has one"),
        ("author", 0, "author", "no training row has one"),
        ("author", 1, "author", "only one, so a sample cannot grow"),
        ("speaker", 1, "speaker", "only one, so a sample cannot grow"),
    ],
)
def test_a_corpus_without_groups_is_refused_before_a_sample_is_drawn(column, groups, sample_by, message):
    def draw():
        study = Study("text", "texts.csv", sample_by=sample_by, **HELD_OUT)
        pooled(study, "all")
        sampled(study, "1")

    write_texts(column, groups, ungrouped=60)
    with pytest.raises(UserError, match=message):
        draw()


def test_only_the_steps_that_draw_rows_are_told_of_the_speaker():
    def told(**data):
        given = {"task": "speech_ctc", "model": "a/b", "data": {"source": "set", "seed": 5} | data}
        graph = Graph({"study": Experiment.model_validate(given | {"dataset_size": [10, "all"]})})
        jobs = graph.upstream(*graph.at_points("evaluate", "study"), graph.job("audit", "study"))
        return {(job.label, job.point_folder): job.params.settings() for job in jobs}

    by_row, by_speaker = told(), told(sample_by="speaker")
    assert "sample_by" not in json.dumps(list(by_row.values()))
    assert {key[0] for key in by_row if by_row[key] != by_speaker[key]} == {"encode_size_10", "sample", "audit"}
    assert by_speaker["encode_size_10", ""]["seed"] == 5
    assert "seed" not in by_row["encode_size_10", ""]
