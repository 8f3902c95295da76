"""Is the corpus plausible? Each check has a name by which `data.skip_checks` turns it off."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from snaketune.config.data import Check
from snaketune.doubts import Doubt


def run_checks(checks: Mapping[Check, Callable[[], Iterable[Doubt]]], skipped: Sequence[str]) -> list[Doubt]:
    """Each doubt also says how to silence it."""
    doubts = []
    for name, check in checks.items():
        skip = f"data.skip_checks: [{', '.join([*skipped, name])}]"
        for doubt in () if name in skipped else check():
            if doubt.setting:
                doubts.append(replace(doubt, message=f"{doubt.message} If it is right as it is, set {skip}."))
            else:
                doubts.append(
                    replace(doubt, message=f"{doubt.message} If it is right as it is, skip this check.", setting=skip)
                )
    return doubts


def spread(count: int, most: int) -> NDArray[np.int64]:
    """At most `most` positions, from all over `count` rows and the same every time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
