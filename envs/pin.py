"""Pin the versions that are installed, in requirements.txt for pip and in environment.yaml for conda."""

import tomllib
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ENVS = Path(__file__).parent
HEADING = "# Written by `make pins`.\n"


def pins(requirements: list[str], whole_tree: bool) -> list[str]:
    seen: set[tuple[str, str]] = set()
    waiting = [Requirement(line) for line in requirements]
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        for extra in {"", *wanted.extras}:
            if (name, extra) not in seen and whole_tree and name != "torch":  # Its needs depend on its build.
                needs = map(Requirement, requires(name) or [])
                waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
            seen.add((name, extra))
    return [f"{name}=={Version(version(name)).public}" for name in sorted({name for name, _ in seen})]


if __name__ == "__main__":
    project = tomllib.loads((ENVS.parent / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    everything = [*project["dependencies"], *(line for lines in extras.values() for line in lines)]
    (ENVS / "requirements.txt").write_text(HEADING + "".join(f"{pin}\n" for pin in pins(everything, True)))
    # Ray and piper-tts, which is under the GPL, are added by those who want them.
    for_jobs = [*project["dependencies"], *extras["av"], *extras["export"], *extras["lm"]]
    lines = "".join(f"      - {pin}\n" for pin in pins(for_jobs, False))
    conda = "channels:\n  - conda-forge\ndependencies:\n  - python=3.11\n  - pip\n  - pip:\n"
    (ENVS / "environment.yaml").write_text(HEADING + conda + lines)
