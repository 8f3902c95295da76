"""Why a curve may show its training settings more than its data. Nothing is concluded from such a curve."""

from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.search_range import limiting_edge


def flaw(curve: Curve) -> str:
    """Gives a clause, or nothing for a sound curve."""
    if curve.undertrained:
        return curve.undertrained.value
    return edge.clause if (edge := limiting_edge(curve)) else ""


def flaw_name(curve: Curve) -> str:
    """Gives the same in a word or two, which can follow "is"."""
    return "undertrained" if curve.undertrained else "not fully tuned" if limiting_edge(curve) else ""


def flaws_of(curves: list[Curve]) -> list[str]:
    """Gives a clause for each side of a comparison that has one."""
    return [f"{curve.name} is {flaw_name(curve)} ({clause})" for curve in curves if (clause := flaw(curve))]
