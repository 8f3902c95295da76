"""Clips with an empty transcript teach and test silence."""

from pathlib import Path

import numpy as np
import pytest

from snaketune.store.rows import Rows
from tests.project import loss_of
from tests.tiny import experiment


@pytest.mark.parametrize(("task_name", "labels"), [("speech_ctc", 0), ("speech_seq2seq", 1)])
def test_an_empty_transcript_has_no_label_but_the_end_and_a_loss(project, task_name, labels):
    settings = experiment(task_name)
    _, *rows = Path(settings["data"]["source"]).read_text().splitlines()
    paths = [Path(settings["data"]["source"]).parent / row.split(",")[0] for row in rows]
    Path("m.csv").write_text(
        "\n".join(["path,text", *(f"{path}," for path in paths[:6]), *(f"{path},all" for path in paths[6:])])
    )
    settings["data"] |= {"source": "m.csv", "keep_empty_transcripts": True, "split_by": "row"}
    prepared = project.prepare(settings)
    store = Rows(prepared.paths.rows("size_all"))
    silent = np.flatnonzero([not text for text in store.take(np.arange(len(store)), ["text"])["text"].to_pylist()])
    assert {len(row) for row in store.cells("labels", silent)} == {labels}

    task = prepared.task()
    loss, _ = loss_of(task, task.examples(store, silent).batch(np.arange(len(silent))))
    loss.backward()
    assert 0 < loss.item() < np.inf
    assert np.isfinite(prepared.but(batch_size=1, steps=len(store)).train().losses).all()
