"""The timed labels that people make in Praat, ELAN and Audacity."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from snaketune.data.readers.columns import WAYS_OUT
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.records import Cue
from snaketune.utils.errors import UserError

Tiers = dict[str, list[Cue]]

_SECONDS = r"\d+(?:[.,]\d+)?"
_AUDACITY_LABEL = re.compile(rf"({_SECONDS})\t({_SECONDS})(?:\t(.*))?|(\d+\.\d+) +(\d+\.\d+) +(.*)")


def read_tiers(path: Path, audio: str, reading: Reading) -> list[Cue]:
    is_elan = path.suffix.lower() == ".eaf"
    try:
        tiers = _elan_tiers(path, audio) if is_elan else _praat_tiers(path)
    except UserError:
        raise
    except Exception as error:  # Neither library raises anything more specific.
        tool = "ELAN" if is_elan else "Praat, as a text file"
        raise UserError(f"{path} cannot be read ({error}). Save it again from {tool}. {WAYS_OUT}") from error
    filled = [name for name, cues in tiers.items() if cues]
    return [cue for name in chosen_tiers(filled, path, reading) for cue in tiers[name]]


def chosen_tiers(names: list[str], path: Path, reading: Reading) -> list[str]:
    """Further tiers may be other speakers, or translations and phones. Only the user knows."""
    wanted = reading.finder.data.tier
    chosen = [name for name in names if any(_is_tier(name, each) for each in wanted)] if wanted else names
    if names and (not chosen or (len(chosen) > 1 and not wanted)):
        raise UserError(
            f"{path} has text in {', '.join(names)}. Name the one with the transcripts, or one for each speaker, "
            f"as in data.tier: [{names[0]}]"
        )
    reading.unused_tiers.update(dict.fromkeys(name for name in names if name not in chosen))
    return chosen


def _is_tier(name: str, wanted: str) -> bool:
    """ELAN's users name a tier `text@Anna` and `text@Bo` for each speaker."""
    return wanted in (name, name.partition("@")[0])


def _praat_tiers(path: Path) -> Tiers:
    from praatio import textgrid

    grid = textgrid.openTextgrid(str(path), False, reportingMode="silence", duplicateNamesMode="rename")
    intervals = (tier for tier in grid.tiers if isinstance(tier, textgrid.IntervalTier))
    return {tier.name: [Cue(start, end, [text]) for start, end, text in tier.entries] for tier in intervals}


def _elan_tiers(path: Path, audio: str) -> Tiers:
    from pympi.Elan import Eaf

    document = Eaf(str(path), suppress_version_warning=True)
    origin = _origin_ms(document.media_descriptors, path, audio)

    def cues(tier: str) -> Iterator[Cue]:
        speaker = document.get_parameters_for_tier(tier).get("PARTICIPANT") or None
        for start, end, text, *_ in document.get_annotation_data_for_tier(tier):
            if text and text.strip():
                # A word inside an utterance may have no times of its own.
                if None in (start, end):
                    yield Cue(0, 0, [], problem="no times")
                else:
                    yield Cue((origin + start) / 1000, (origin + end) / 1000, [text], speaker)

    return {tier: list(cues(tier)) for tier in document.get_tier_names()}


def _origin_ms(media: list[dict[str, str]], path: Path, audio: str) -> int:
    """Where media were synchronised, the annotations' time starts at another place in each of them."""
    own = [each for each in media if PureWindowsPath(unquote(each.get("MEDIA_URL", ""))).name == audio]
    origins = {int(each.get("TIME_ORIGIN") or 0) for each in own or media} or {0}
    if len(origins) > 1:
        raise UserError(f"The media of {path} start at different times, and {audio} is none of them. Link it in ELAN.")
    return origins.pop()


def audacity_labels(text: str) -> list[Cue]:
    """Finds none if the text is something else. A line that starts with a backslash gives a label's frequencies."""
    lines = [line.rstrip() for line in text.splitlines() if line.strip() and not line.startswith("\\")]
    labels = [found for line in lines if (found := _AUDACITY_LABEL.fullmatch(line))]
    cells = ([cell or "" for cell in (label.groups()[:3] if label[1] else label.groups()[3:])] for label in labels)
    cues = [Cue(float(start.replace(",", ".")), float(end.replace(",", ".")), [text]) for start, end, text in cells]
    is_track = len(labels) == len(lines) and any("." in line or "," in line for line in lines[:1] + lines[-1:])
    return cues if is_track or len(lines) == len(labels) > 1 else []
