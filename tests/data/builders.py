"""Small corpora, small encoders, and the data steps run in this process."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import yaml

from snaketune.config.data import DataSettings, Filters
from snaketune.data.download.fetch import fetch_corpus
from snaketune.data.prepare.audit import audit
from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.prepare.parts import encode_part
from snaketune.data.prepare.preprocess import preprocess
from snaketune.store.problems import DataWarning, ProblemsFound
from snaketune.store.rows import Rows
from snaketune.tasks.encoding import Encoded
from snaketune.utils.files import read_json
from snaketune.workflow.params import AuditParams, DownloadCorpusParams, EncodeParams, PreprocessParams, part_of
from snaketune.workflow.paths import ExperimentPaths

PATHS = ExperimentPaths("study")
IDS = pa.list_(pa.int32())


class ByteEncoder:
    """A text's bytes are its ids. Training rows that say UNFIT are rejected."""

    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        texts = rows["text"].to_pylist()
        ids = pa.array([list((text or "").encode()) for text in texts], IDS)
        unfit = {at: ("unfit", "") for at, text in enumerate(texts) if training and "UNFIT" in (text or "")}
        if "length" in rows.column_names:
            return Encoded({"labels": ids}, unfit)
        ids = rows["input_ids"] if texts[0] is None else ids
        return Encoded({"input_ids": ids, "labels": rows["labels"], "token_bytes": pa.nulls(len(rows), IDS)}, unfit)


class Study:
    """Downloads and preprocesses on creation."""

    def __init__(self, modality: str, source: Any, **settings: Any) -> None:
        self.data = data = DataSettings(source=source, **settings)
        self.task = "speech_ctc" if modality == "speech" else "causal_lm"
        self.params = {"experiment": PATHS.name, "version": 1}
        wanted = {"source": data.source, "extra_tests": data.extra_tests, "max_rows": data.max_rows}
        fetch_corpus(DownloadCorpusParams(**self.params, **wanted))
        preprocess(PreprocessParams(**self.params, modality=modality, data=data))
        self.corpus = PreparedCorpus(PATHS)
        self.facts = self.corpus.facts
        self.parts = {name: self.corpus.part(name) for name in self.facts["splits"]}
        self.sizes = {name: len(rows) for name, rows in self.parts.items()}
        self.encoded: list[str] = []

    def column(self, name: str, part: str | None = None) -> list[Any]:
        """Of one part, or of all sound rows in the order read."""
        positions = self.parts[part] if part else np.arange(len(self.corpus.rows))
        return self.corpus.take(positions, [name])[name].to_pylist()

    def encode(self, part: str) -> list[dict[str, Any]]:
        is_pool = part.startswith("size_")
        for name in self.sizes if is_pool else ():
            if name != "train" and name not in self.encoded:
                self.encode(name)
        filters = part_of(self.data, Filters) if is_pool else Filters()
        limit = self.data.max_broken_share
        params = EncodeParams(**self.params, task=self.task, part=part, filters=filters, max_broken_share=limit)
        if is_pool and part != "size_all":
            params = params.model_copy(update={"sample_by": self.data.sample_by, "seed": self.data.seed})
        encode_part(params, ByteEncoder())
        self.encoded.append(part)
        return [row for batch in Rows(PATHS.rows(part)).batches for row in batch.to_pylist()]

    def audit(self) -> dict[str, Any]:
        """Also checks that every row is accounted for."""
        audit(AuditParams(**self.params, parts=self.encoded, sample_by=self.data.sample_by))
        result = read_json(PATHS.audit)
        left_out = sum(result["filtered"].values()) + sum(result["rejected"].values())
        assert result["read"] == result["kept"] + left_out
        assert len(read_sheet(PATHS.rejected)) == left_out
        return result

    def warnings(self) -> dict[str, dict[str, Any]]:
        """By the name of their check."""
        found = self.audit()["warnings"]
        return {re.findall(r"skip_checks: \[(?:\w+, )*(\w+)", str(warning))[0]: warning for warning in found}


def problem_of(modality: str, source: Any, **settings: Any) -> DataWarning:
    """The one that stops the run."""
    with pytest.raises(ProblemsFound) as stop:
        Study(modality, source, **settings).encode("test")
    [problem] = stop.value.problems
    return problem


def advised(finding: DataWarning) -> dict[str, Any]:
    """The settings of its line of config."""
    return {key.removeprefix("data."): value for key, value in yaml.safe_load(finding.setting or "").items()}


def read_sheet(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write(path: str, text: str) -> str:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return path


def write_table(path: str, header: str, rows: Iterable[Sequence[Any]]) -> str:
    return write(path, "".join(f"{line}\n" for line in [header, *(",".join(map(str, row)) for row in rows)]))


def sentences(count: int, start: int = 0) -> list[str]:
    return [f"sentence number {number}" for number in range(start, start + count)]


def write_lines(path: str, lines: Iterable[str]) -> str:
    return write(path, "".join(f"{line}\n" for line in lines))


def tone(hertz: float, seconds: float = 0.1, rate: int = 16_000) -> np.ndarray:
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def write_audio(path: str, samples: np.ndarray, rate: int = 16_000, **options: Any) -> str:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def pitch(audio: bytes | np.ndarray) -> int:
    """To the nearest 10 Hz."""
    samples = np.frombuffer(audio, np.int16)
    return int(round(np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples), -1))


def write_speech(folder: str, count: int, seconds: float = 0.1) -> str:
    """A manifest of tones: clip n has 200 + 10 n Hz."""
    for number in range(count):
        write_audio(f"{folder}/{number}.wav", tone(200 + 10 * number, seconds))
    rows = [(f"{number}.wav", text) for number, text in enumerate(sentences(count))]
    return write_table(f"{folder}/manifest.csv", "path,sentence", rows)
