"""Account for every row: merge what `preprocess` and each encoded part left out."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune.data.prepare import describe
from snaketune.data.prepare.checks.registry import check_decoded
from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.prepare.dropped_rows import count_reasons, read_dropped
from snaketune.data.prepare.groups import TrainingGroups
from snaketune.store import problems
from snaketune.store.rows import SAMPLE_RATE, Rows, write_safe_csv
from snaketune.utils.console import log
from snaketune.utils.files import read_json, write_json
from snaketune.workflow.params import AuditParams
from snaketune.workflow.prepared import own_rows
from snaketune.workflow.splits_file import write_splits

_FORMAT = 1


def audit(params: AuditParams) -> None:
    paths = params.paths
    facts = read_json(paths.corpus_facts)
    splits, notes = facts["splits"], facts["notes"]
    if params.sample_by != "row":
        notes.append(TrainingGroups(PreparedCorpus(paths), params.sample_by).note)
    stages = [("preprocess", read_dropped(paths.corpus))]
    for name, part in _parts_by_split(params).items():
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
    warnings = _gathered_warnings(params, facts)
    for warning in warnings:  # while there is still time to stop the training
        log.info(warning.for_terminal(params.experiment))
    left_out = pa.concat_tables(table for _, table in stages)
    write_safe_csv(paths.rejected, ["id", "stage", "reason", "outcome", "detail"], _with_stages(stages))
    write_splits(paths, paths.splits)
    write_json(
        paths.audit,
        {
            "format": _FORMAT,
            "read": facts["read"],
            "kept": sum(split["rows"] for split in splits.values()),
            "filtered": dict(count_reasons(left_out, "filtered").most_common()),
            "rejected": dict(count_reasons(left_out, "rejected").most_common()),
            "splits": splits,
            **{name: facts[name] for name in ("split_by", "rare_characters", "overlap")},
            **{name: facts.get(name) for name in ("unused", "cut_by_max_rows")},
            **({"batches": facts["batches"]} if "batches" in facts else {}),
            "skipped_checks": facts.get("skipped_checks", []),
            **({"example": _example(params)} if facts.get("has_conversations") else {}),
            "notes": notes,
            "warnings": list(map(asdict, warnings)),
        },
    )


def _example(params: AuditParams) -> dict[str, Any]:
    from snaketune.tasks.text.causal_lm.conversations import marked_example

    parts = _parts_by_split(params)
    return marked_example(Rows(params.paths.rows(parts.get("train", "test"))), params.paths.tokenizer)


def _gathered_warnings(params: AuditParams, facts: dict[str, Any]) -> list[problems.DataWarning]:
    """Gives them in the order of the stages. A message that several parts repeat is kept once."""
    parts = _parts_by_split(params).values()
    folders = [params.paths.corpus, params.paths.tokenizer, *map(params.paths.encoded, parts)]
    found = [warning for folder in folders for warning in problems.read_warnings(folder / problems.FILE)]
    if facts["modality"] == "speech":
        found += check_decoded([Rows(params.paths.rows(part)) for part in parts], facts)
    return list({warning.message: warning for warning in found}.values())


def _parts_by_split(params: AuditParams) -> dict[str, str]:
    """Every pool is a start of the one order, so the longest has seen all that the others have."""
    pools = [part for part in params.parts if part.startswith("size_")]
    parts = {part: part for part in sorted(params.parts) if part not in pools}
    if pools:
        parts["train"] = max(pools, key=lambda pool: read_json(params.paths.encoded(pool) / "part.json")["examined"])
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
