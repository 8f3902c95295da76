"""From the name that a manifest gives to the audio file on disk."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from snaketune.data.readers.listing import is_audio, matches, walk
from snaketune.data.source_state import SourceSnapshot

_USUAL_FOLDERS = ("clips", "wavs", "audio", "wav")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class BrokenRow(Exception):
    """Its arguments are a reason that rows have in common, and perhaps this row's detail."""


def _spellings(name: str) -> dict[str, None]:
    """macOS stores accents decomposed, and editors write them composed."""
    return dict.fromkeys((name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)))


class AudioLocator:
    """Finds the audio for the manifests of one folder."""

    def __init__(self, folder: Path, audio_root: str | None, snapshot: SourceSnapshot) -> None:
        self._snapshot = snapshot
        self._has_root = audio_root is not None
        self._home = matches(audio_root)[0] if audio_root else folder
        homes = dict.fromkeys((self._home, folder))
        own = [home / name for home in homes for name in ("", *_USUAL_FOLDERS) if (home / name).is_dir()]
        # Kaldi's and NeMo's paths often start where their recipe is run, a folder or two above.
        above = [Path(os.path.normpath(folder / steps)) for steps in ("..", "../..")]
        self._bases = [f"{base}/" for base in dict.fromkeys((*own, *above, Path()))]
        self._own, self._is_settled = own, False
        self._by_stem: dict[str, list[Path]] | None = None
        self._has_audio: dict[str, bool] = {}

    def find(self, name: str) -> str:
        if "://" in name:
            raise BrokenRow("audio is an address, not a file", "download it and list its path")
        if name.startswith("~/"):
            name = f"{Path.home()}{name[1:]}"
        for spelling in (name,) if name.isascii() else _spellings(name):
            for path in self._candidates(spelling):
                if self._snapshot.audio_exists(path):
                    if not self._is_settled and not _ABSOLUTE.match(name):
                        self._settle(path.removesuffix(spelling))
                    return path
        if not is_audio(name):
            return self._find_by_stem(name)
        if not self._is_settled and not _ABSOLUTE.match(name) and not self._has_audio_at(posixpath.dirname(name)):
            return self._find_by_stem(*posixpath.splitext(name))
        raise self._not_found()

    def _has_audio_at(self, subfolder: str) -> bool:
        """If the folder has audio, the clip is lost, and a namesake in another folder is another clip."""
        if subfolder not in self._has_audio:
            listings = (next(walk(base / subfolder), (base, []))[1] for base in self._own)
            self._has_audio[subfolder] = any(is_audio(name) for names in listings for name in names)
        return self._has_audio[subfolder]

    def _settle(self, base: str) -> None:
        """The first clip shows where paths start. No namesake further out stands in for a lost one."""
        self._bases = list(dict.fromkeys((base, *(f"{each}/" for each in self._own))))
        self._is_settled = True

    def _candidates(self, name: str) -> list[str]:
        if not _ABSOLUTE.match(name):
            return [base + name for base in self._bases] if "." in name else []
        # A manifest from another machine: audio_root stands for some start of the path.
        parts = name.split("/")
        tails = ("/".join(parts[start:]) for start in range(1, len(parts))) if self._has_root else ()
        return [name, *(f"{self._home}/{tail}" for tail in tails)]

    def _find_by_stem(self, name: str, suffix: str = "") -> str:
        if self._by_stem is None:
            self._snapshot.search(self._home)
            self._by_stem = defaultdict(list)
            for folder, names in walk(self._home):
                for file in filter(is_audio, names):
                    self._by_stem[unicodedata.normalize("NFC", Path(file).stem)].append(folder / file)
        subfolder, _, stem = name.rpartition("/")
        found = self._by_stem.get(unicodedata.normalize("NFC", stem), [])
        found = [path for path in found if path.parent.as_posix().endswith(subfolder) and path.name.endswith(suffix)]
        nearest = ([path for path in found if path.parent == base / subfolder] for base in self._own)
        found = next(filter(None, nearest), found)
        if len({path.parent for path in found}) > 1:
            raise BrokenRow("several audio files have this name", "choose a folder with data.audio_root")
        if not found or not self._snapshot.audio_exists(str(found[0])):
            raise self._not_found()
        return str(found[0])

    def _not_found(self) -> BrokenRow:
        start = "data.audio_root" if self._has_root else "the manifest's folder, or at data.audio_root"
        return BrokenRow("audio file not found", f"paths start at {start}")
