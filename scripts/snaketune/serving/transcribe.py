"""`snaketune predict` on audio files."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from snaketune.data.readers.audio import decode_file
from snaketune.data.readers.listing import is_audio, walk
from snaketune.evaluation.ngram import require_kenlm
from snaketune.evaluation.ngram.beam_search import FOLDER, BeamSearch
from snaketune.serving.formats import SUBTITLES, SUFFIXES, formatted
from snaketune.store.rows import SAMPLE_RATE
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f} of {total:.0f} s, {remaining} left"


def audio_files(names: list[str]) -> list[str]:
    """A folder stands for the recordings in and below it."""
    files = []
    for name in names:
        below = [str(folder / each) for folder, own in walk(Path(name)) for each in own if is_audio(each)]
        if Path(name).is_dir() and not below:
            raise UserError(f"{name} holds no audio files.")
        files += below or [name]
    return files


def check_files(names: list[str], kind: str, output: Path | None, overwrite: bool) -> None:
    if missing := [name for name in names if not Path(name).is_file()]:
        raise UserError(f"No such file: {', '.join(missing)}")
    if output:
        [(stem, count)] = Counter(Path(name).stem for name in names).most_common(1)
        if count > 1:
            raise UserError(f"{count} inputs would be written to {output / (stem + SUFFIXES[kind])}. Rename them.")
        for name in [] if overwrite else names:
            if (target := _target(name, kind, output)).exists():
                raise UserError(
                    f"{target} exists, and may hold corrections. Choose another folder, or add --overwrite."
                )
    elif kind in SUBTITLES and len(names) > 1:
        raise UserError(f"Each recording needs an {kind.upper()} file of its own. Add --output DIR.")


def _target(name: str, kind: str, output: Path) -> Path:
    return output / (Path(name).stem + SUFFIXES[kind])


def language_model_search(model: Path) -> BeamSearch | None:
    """Loads the one with which this model was scored, if any."""
    if not (model / FOLDER).is_dir():
        return None
    require_kenlm()
    try:
        return BeamSearch.load(model / FOLDER)
    except (OSError, ValueError) as error:
        raise UserError(
            f"The language model in {model / FOLDER} cannot be read: {error} Without that folder, decoding is greedy."
        ) from error


def transcripts(transcriber: Any, names: list[str], kind: str, output: Path | None) -> Iterator[str]:
    """Yields what to print for each file: its transcript, or with `output` where that was written."""
    for number, name in enumerate(names, 1):
        samples = decode_file(Path(name))
        label = name if len(names) == 1 else f"{name} ({number} of {len(names)})"
        with tqdm(total=len(samples) / SAMPLE_RATE, desc=label, bar_format=_BAR, leave=False, disable=None) as bar:
            transcript = transcriber.transcribe(samples, kind != "text", lambda done: bar.update(done - bar.n))
        content = formatted(transcript, name, kind)
        if output:
            target = _target(name, kind, output)
            with atomically(target) as draft:
                draft.write_text(content + "\n", encoding="utf-8")
            yield str(target)
        else:
            yield f"{name}\t{content}" if kind == "text" else content
