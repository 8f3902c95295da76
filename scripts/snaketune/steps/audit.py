"""Account for every row: merge what `preprocess` and each encoded part left out."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune import doubts
from snaketune.console import log
from snaketune.data.prepare import describe
from snaketune.data.prepare.checks.registry import check_decoded
from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.prepare.dropped_rows import count_reasons, read_dropped
from snaketune.data.prepare.groups import TrainingGroups
from snaketune.data.prepare.safe_csv import write_safe_csv
from snaketune.files import read_json, write_json
from snaketune.pipeline.jobs import AuditJob
from snaketune.pipeline.results import own_rows
from snaketune.pipeline.splits_file import write_splits
from snaketune.steps._entry import run_step
from snaketune.store import SAMPLE_RATE, Rows

_FORMAT = 1


def audit(job: AuditJob) -> None:
    paths = job.paths
    facts = read_json(paths.corpus_facts)
    splits, notes = facts["splits"], facts["notes"]
    if job.sample_by != "row":
        notes.append(TrainingGroups(PreparedCorpus(paths), job.sample_by).note)
    stages = [("preprocess", read_dropped(paths.corpus))]
    for name, part in _parts_by_split(job).items():
        dropped = read_dropped(paths.encoded(part))
        stages.append(("encode", dropped))
        lengths = Rows(paths.rows(part)).column("length")[: own_rows(paths, part)]
        rows = splits[name]["rows"] = splits[name]["rows"] - len(dropped)
        splits[name] |= _measures(lengths, rows, facts["modality"])
        if len(lengths) < rows:
            estimate = " Its hours are an estimate from those." if splits[name]["hours"] is not None else ""
            notes.append(
                f"{len(lengths):,} of the {rows:,} rows of {name} were encoded, checked and measured; "
                f"the others count as kept.{estimate}"
            )
    warnings = _doubts(job, facts)
    for doubt in warnings:  # while there is still time to stop the training
        log.info(doubt.for_terminal(job.experiment))
    tables = [table for _, table in stages]
    header = ["id", "stage", "reason", "outcome", "detail"]
    write_safe_csv(paths.rejected, header, _with_stages(stages))
    write_splits(paths, paths.splits)
    write_json(
        paths.audit,
        {
            "format": _FORMAT,
            "read": facts["read"],
            "kept": sum(split["rows"] for split in splits.values()),
            "filtered": dict(count_reasons(tables, "filtered").most_common()),
            "rejected": dict(count_reasons(tables, "rejected").most_common()),
            "splits": splits,
            **{name: facts[name] for name in ("split_by", "rare_characters", "overlap")},
            **{name: facts.get(name) for name in ("unused", "cut_by_max_rows")},
            **({"batches": facts["batches"]} if "batches" in facts else {}),
            "skipped_checks": facts.get("skipped_checks", []),
            **({"example": _example(job)} if facts.get("has_conversations") else {}),
            "notes": notes,
            "warnings": list(map(asdict, warnings)),
        },
    )


def _example(job: AuditJob) -> dict[str, Any]:
    from snaketune.tasks.text.causal_lm.conversations import marked_example

    parts = _parts_by_split(job)
    return marked_example(Rows(job.paths.rows(parts.get("train", "test"))), job.paths.tokenizer)


def _doubts(job: AuditJob, facts: dict[str, Any]) -> list[doubts.Doubt]:
    """In the order of the stages. A message that several parts repeat is kept once."""
    parts = _parts_by_split(job).values()
    folders = [job.paths.corpus, job.paths.tokenizer, *map(job.paths.encoded, parts)]
    found = [doubt for folder in folders for doubt in doubts.read_doubts(folder / doubts.FILE)]
    if facts["modality"] == "speech":
        found += check_decoded([Rows(job.paths.rows(part)) for part in parts], facts)
    return list({doubt.message: doubt for doubt in found}.values())


def _parts_by_split(job: AuditJob) -> dict[str, str]:
    """Every pool is a start of the one order, so the longest has seen all that the others have."""
    pools = [part for part in job.parts if part.startswith("size_")]
    parts = {part: part for part in sorted(job.parts) if part not in pools}
    if pools:
        parts["train"] = max(pools, key=lambda pool: read_json(job.paths.encoded(pool) / "part.json")["examined"])
    return parts


def _measures(lengths: np.ndarray, rows: int, modality: str) -> dict[str, Any]:
    if modality == "text":
        return {"lengths": describe.lengths(lengths, "tokens")}
    seconds = lengths / SAMPLE_RATE
    return {
        "hours": round(float(seconds.mean()) * rows / 3600, 6),
        "lengths": describe.lengths(seconds, "seconds"),
    }


def _with_stages(stages: list[tuple[str, pa.Table]]) -> Iterator[pa.Table]:
    for stage, table in stages:
        for batch in table.to_batches(1 << 16):
            yield pa.table(batch).append_column("stage", pa.repeat(stage, len(batch)))


if __name__ == "__main__":
    run_step(audit)
