"""Unused columns beside clips that hold times, speakers, languages or another transcript."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations

import numpy as np
import pyarrow.compute as pc

from snaketune.data.prepare.checks import Evidence
from snaketune.data.prepare.checks.columns import (
    columns_line,
    distinct_problems,
    free_for,
    named_any_of,
    names_a_correction,
    names_a_measure,
    names_a_speaker,
    names_a_subject,
    or_ignore,
    unused_problem,
)
from snaketune.data.readers import values
from snaketune.data.readers.headerless import prose_amount
from snaketune.data.readers.layout import Column, Layout
from snaketune.data.readers.leftovers import ENOUGH_SPEAKERS, is_named_a_language, spells_the_text
from snaketune.data.readers.times import is_in_milliseconds, seconds_in, time_role, words_in
from snaketune.store.problems import DataProblem

_names_a_trait = named_any_of("gender sex age accent dialect native mother l country region city overlap activity")
_CLIPS_MEASURED = 5
_LONGEST_COMMAND_SECONDS = 2.5


def unused_beside_clips(evidence: Evidence) -> Iterator[DataProblem]:
    checks = (_times, _speaker, _languages, _other_transcript, _labels_as_transcripts)
    return distinct_problems(
        check(layout, evidence) for layout in evidence.reading.layouts.values() for check in checks
    )


def unused_times(layout: Layout) -> dict[str, Column]:
    """Gives by role the columns that are named like the times that the table's segments lack."""
    used = {role.removesuffix("_ms") for role in layout.roles}
    lacking = ({"start"} - used) | (set() if {"start", "duration"} <= used else {"end"} - used)
    found = {time_role(column.name, column.cells): column for column in reversed(layout.unused())}
    return {role: found[role] for role in ("start", "end") if role in lacking and role in found}


def _times(layout: Layout, evidence: Evidence) -> DataProblem | None:
    # Embedded audio has no sample, and is already cut.
    if not layout.column("audio", "id").cells or {"start", "end"} & evidence.data.columns.keys() == {"start", "end"}:
        return None
    used = {role.removesuffix("_ms") for role in layout.roles}
    numbers = [each for each in layout.unused() if values.are_times(each.cells) and not values.are_dates(each.cells)]
    numbers = [each for each in numbers if not (names_a_measure(each) or _names_a_trait(each) or names_a_speaker(each))]
    times = {role: column for role, column in unused_times(layout).items() if role not in evidence.data.columns}
    if "start" in used and not {"end", "duration"} & (used | evidence.data.columns.keys()):
        times = times or dict(zip(["end"], numbers, strict=False))
    elif "end" in used and "start" in times:
        if not _cut_the_clips(times | {"end": layout.column("end", "end_ms")}, layout, evidence):
            what = ", and the clips seem to be cut already, so that their times tell where they came from."
            return unused_problem(layout, [times["start"]], what, columns_line(evidence.data, start="", end=""))
    elif not used & {"start", "end"} and not evidence.data.columns.keys() & {"start", "end"}:
        spans = ({"start": one, "end": other} for one, other in permutations(numbers[:8], 2) if _is_span(one, other))
        times = next((each for each in filter(None, [times, *spans]) if _cut_the_clips(each, layout, evidence)), {})
    if not times:
        return None
    what = (
        " to cut the audio. Such times must be in seconds, or in milliseconds under a name with ms; a length has the "
        f"role duration. {or_ignore(evidence.data, *times)}"
    )
    setting = columns_line(evidence.data, **{role: column.name for role, column in times.items()})
    return unused_problem(layout, list(times.values()), what, setting)


def _seconds(column: Column) -> np.ndarray:
    unit = 0.001 if is_in_milliseconds(column.name) else 1
    return np.array([seconds_in(cell, unit) for cell in column.rows], float)


def _is_span(start: Column, end: Column) -> bool:
    starts, ends = _seconds(start), _seconds(end)
    return bool((starts < ends).mean() > 0.95 and np.nanmax(ends) > 1)


def _cut_the_clips(times: dict[str, Column], layout: Layout, evidence: Evidence) -> bool:
    """Times do not cut a clip that is as long as they say, or shorter: they tell where a clip was cut from."""
    lengths = _lengths(layout.column("audio").rows[:_CLIPS_MEASURED], evidence)
    if not lengths:
        return all(time_role(column.name, column.cells) for column in times.values())
    rows, seconds = list(lengths), np.array(list(lengths.values()))
    start = _seconds(times["start"])[rows] if "start" in times else np.zeros(len(rows))
    end = _seconds(times["end"])[rows] if "end" in times else seconds
    is_named = all(time_role(column.name, column.cells) for column in times.values())
    # A named column may count milliseconds or samples without saying so.
    for unit in (1, 1000, 16_000) if is_named and "end" in times else (1,):
        if np.all(abs((end - start) / unit - seconds) < 0.05 + 0.02 * seconds):
            return False
    is_inside = [np.all((end / unit <= seconds + 0.1) & (start / unit < seconds)) for unit in (1, 1000, 16_000)]
    is_speech = [np.all((end - start) / unit > 0.2) for unit in (1, 1000, 16_000)]
    return any(map(np.logical_and, is_inside[: 3 if is_named else 1], is_speech))


def _lengths(names: list[str], evidence: Evidence) -> dict[int, float]:
    """Gives by row the seconds of the files that these cells name, where their headers tell."""
    import soundfile

    lengths = {}
    for row, name in enumerate(names):
        ending = re.escape(name.replace("\\", "/").rpartition("/")[2])
        for batch in evidence.corpus.rows.batches if name else ():
            if len(
                found := batch["audio"].filter(pc.match_substring_regex(batch["audio"], rf"(^|/){ending}(\.\w+)?$"))
            ):
                with suppress(soundfile.LibsndfileError):
                    lengths[row] = soundfile.info(found[0].as_py()).duration
                break
    return lengths


def _speaker(layout: Layout, evidence: Evidence) -> DataProblem | None:
    data = evidence.data
    for column in [] if data.split_by else free_for("speaker", layout, data):
        if may_be_speakers(column, layout, evidence.has_test):
            what = (
                ", but may be the speaker, so that test clips would be in voices that were trained on. "
                f"{or_ignore(data, 'speaker')}"
            )
            return unused_problem(layout, [column], what, columns_line(data, speaker=column.name))
    return None


def may_be_speakers(column: Column, layout: Layout, has_test: bool) -> bool:
    cells, distinct = column.cells, len(set(column.cells))
    if not column.may_vary or _names_a_trait(column) or names_a_measure(column):
        return False
    if names_a_speaker(column):
        return distinct >= ENOUGH_SPEAKERS or column.goes_on
    is_other = values.are_dates(cells) or values.are_nested(cells) or values.languages_in(cells)
    if spells_the_text(column, layout):
        return False
    if is_other or names_a_subject(column) or values.share_of_splits(cells) or not values.are_groups(cells):
        return False
    if values.are_numbers(cells) and not (all(map(str.isdecimal, cells)) and values.are_dealt_out(cells)):
        return False
    # Too few to split by, unless the table goes on with more of them.
    clips = layout.column("audio", "id").rows
    are_ids = values.numbered_names(cells) or values.are_hashes(cells) or all(map(str.__contains__, clips, column.rows))
    may_be_many = distinct >= ENOUGH_SPEAKERS or (bool(are_ids) and column.goes_on)
    return may_be_many and (bool(are_ids) or not has_test) and max(len(cell.split()) for cell in cells) <= 4


def _languages(layout: Layout, evidence: Evidence) -> DataProblem | None:
    for column in free_for("language", layout, evidence.data):
        known = values.languages_in(column.cells)
        are_several = len(known or (set(column.cells) if is_named_a_language(column) else ())) > 1
        if are_several and not _names_a_trait(column):
            what = (
                ", but holds several languages. If they are the spoken ones, each clip needs its own. "
                f"{or_ignore(evidence.data, 'language')}"
            )
            return unused_problem(layout, [column], what, columns_line(evidence.data, language=column.name))
    return None


def _other_transcript(layout: Layout, evidence: Evidence) -> DataProblem | None:
    """Without a header, the choice between two columns of different sentences was a guess."""
    chosen = layout.column("text")
    known = set(words_in(" ".join(chosen.cells)))
    for column in [] if "text" in evidence.data.columns else layout.unused():
        if not column.cells or values.are_nested(column.cells) or not prose_amount(column.cells):
            continue
        words = words_in(" ".join(column.cells))
        is_as_long = prose_amount(column.cells) > 0.5 * prose_amount(chosen.cells)
        is_other = (
            is_as_long and not values.are_groups(column.cells) and 2 * sum(word in known for word in words) < len(words)
        )
        is_guess = not layout.has_header or not prose_amount(chosen.cells)
        if (is_guess and is_other) or (names_a_correction(column) and column.rows != chosen.rows):
            what = (
                f", but holds other sentences than column {chosen.name}, which was read as the transcript. "
                f"To keep that, write {columns_line(evidence.data, text=chosen.name)}."
            )
            return unused_problem(layout, [column], what, columns_line(evidence.data, text=column.name))
    return None


def _labels_as_transcripts(layout: Layout, evidence: Evidence) -> DataProblem | None:
    """Without a header, a few labels that recur may be commands that were said, or the voices that said something."""
    column = layout.column("text")
    cells = column.cells
    if layout.has_header or "text" in evidence.data.columns or not values.are_groups(cells):
        return None
    if max(len(cell.split()) for cell in cells) > 2:
        return None
    seconds = list(_lengths(layout.column("audio").rows[:_CLIPS_MEASURED], evidence).values())
    are_commands = bool(seconds) and np.median(seconds) <= _LONGEST_COMMAND_SECONDS
    are_ids = values.numbered_names(cells) or values.are_hashes(cells)
    if are_commands and not are_ids and not names_a_speaker(Column(layout.path.stem)):
        return None
    return DataProblem(
        f"{layout.path.name} has no header, and its column {column.name} would be read as the transcripts, but holds "
        "a few short labels, such as speakers or classes. List in data.source just the files with the transcripts, "
        "or their clips if each has its own.",
        list(dict.fromkeys(cells)),
        columns_line(evidence.data, audio=layout.column("audio").name, text=column.name),
    )
