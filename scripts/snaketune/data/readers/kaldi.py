"""Kaldi data directories, and the `ID text` transcripts of LibriSpeech and VIVOS."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from snaketune.config.data import DataSettings
from snaketune.data.readers.lines import lines
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.records import Record, tabulate
from snaketune.utils.errors import UserError

COMPANIONS = ("text", "segments", "utt2spk", "utt2uniq")
_PERTURBED = re.compile(r"^(sp\d\.\d+-)+")


def read_kaldi(path: Path, reading: Reading) -> Iterator[pa.Table]:
    recordings = dict(_pairs(path))
    for name, audio in recordings.items():
        if audio.endswith("|") or audio.startswith("|"):
            raise UserError(
                f"{path} gives a shell command for {name}, and commands in wav.scp are never run. "
                "Run them yourself, and list the audio files that they make."
            )
    if not (path.parent / "text").is_file():
        raise UserError(f"{path.parent} has wav.scp but no `text` file with the transcripts.")
    return tabulate(_utterances(path.parent, recordings, reading.finder.data))


def read_librispeech(path: Path, reading: Reading) -> Iterator[pa.Table]:
    return tabulate(
        {"line": line, "id": name, "audio": f"{name}.flac", "text": text, "speaker": _first_field(name)}
        for line, (name, text) in enumerate(_pairs(path), 1)
    )


def _first_field(name: str) -> str:
    return name.split("-" if "-" in name else "_")[0]


def read_vivos(path: Path, reading: Reading) -> Iterator[pa.Table]:
    def records() -> Iterator[Record]:
        for line, (name, text) in enumerate(_pairs(path), 1):
            speaker = name.split("_")[0]
            audio = f"waves/{speaker}/{name}.wav"
            yield {"line": line, "id": name, "audio": audio, "text": text, "speaker": speaker}

    return tabulate(records())


def _pairs(path: Path) -> Iterator[tuple[str, str]]:
    for line in filter(str.strip, lines(path)):
        name, *rest = line.split(maxsplit=1)
        yield name, "".join(rest).strip()


def _speakers(folder: Path) -> dict[str, str]:
    """Kaldi's augmentation gives each copy a speaker of its own. The voice is still that of the original."""
    speakers, originals = (
        dict(_pairs(folder / name)) if (folder / name).exists() else {} for name in ("utt2spk", "utt2uniq")
    )
    return {
        name: _PERTURBED.sub("", speakers.get(originals.get(name, name), speaker)) for name, speaker in speakers.items()
    }


def _utterances(folder: Path, recordings: dict[str, str], data: DataSettings) -> Iterator[Record]:
    speakers = {} if data.columns.get("speaker") == "" else _speakers(folder)
    segments = dict(_pairs(folder / "segments")) if (folder / "segments").exists() else None
    texts = list(_pairs(folder / "text"))
    transcribed = {name for name, _ in texts}
    texts += [(name, "") for name in segments or recordings if name not in transcribed]
    for line, (name, text) in enumerate(texts, 1):
        record: Record = {"line": line, "id": name, "text": text, "speaker": speakers.get(name)}
        if name not in transcribed and data.keep_empty_transcripts:
            record["problem"] = "no line in text"
        if segments is None:
            record["audio"] = recordings.get(name)
        elif len(fields := segments.get(name, "").split()) in (3, 4):
            record["start"], record["end"] = fields[1:3]
            if fields[3:]:
                record["channel"] = fields[3]
            record["audio"] = recordings.get(fields[0])
            if record["end"] in ("-1", "-1.0"):  # Kaldi's "to the end"
                record["end"] = None
        else:
            record["problem"] = "no valid line in segments"
        yield record
