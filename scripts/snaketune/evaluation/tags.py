"""Square brackets hold a transcriber's tag, or an editor's words that were read out with the rest."""

from collections import defaultdict
from collections.abc import Iterable

import regex

BRACKETS = regex.compile(r"\[([^\[\]]{0,80})\]:?")

_SOUND = regex.compile(
    r"\b(?:nois[ey]s?|music|laugh(?:s|ter|ing)?|applause|cough(?:s|ing)?|breath(?:s|es|ing)?|sigh(?:s|ing)?|silence"
    r"|pause|inaudible|unintelligible|indistinct|unclear|crosstalk|overlap(?:ping)?|static|beeps?|clicks?"
    r"|(?:lip ?)?smack|sneezes?|sniff(?:s|les)?|chuckles?|gasps?|groans?|cheer(?:s|ing)|clears throat|hesitation|filler"
    r"|sil|spn|nsn|unk|spk|fil|musik|geräusche?|lachen|lacht|husten|applaus|unverständlich|musique|bruits?|rires?"
    r"|applaudissements|m[úu]sica|ru[ií]do|risas|risos|aplausos|rumore|risate|muziek|музыка|шум|смех|аплодисменты"
    r"|音楽|音乐|音樂|笑|笑声|拍手|掌声|噪音|음악|웃음|박수)\b"
    r"|_|^[^\p{L}\d]*$|^\d+:\d|^(?:foreign|unknown|sound|um|uh)$"
)
_MOST_RECURRENCES = 5


class Tags:
    """A tag names a sound, or stands in several different transcripts. One sentence in many voices counts once."""

    def __init__(self, transcripts: Iterable[str] = (), count: int = 0) -> None:
        self._transcripts: dict[str, set[int]] = defaultdict(set)
        self._count = 0
        self.learn(transcripts, count)

    def learn(self, transcripts: Iterable[str], count: int) -> None:
        """`count` includes the transcripts without brackets, which need not be given."""
        self._count += count
        for text in transcripts:
            for found in BRACKETS.finditer(text):
                if len(seen := self._transcripts[found[1].strip().casefold()]) < _MOST_RECURRENCES:
                    seen.add(hash(text.casefold()))

    def holds(self, found: regex.Match[str]) -> bool:
        """Tells whether a match of `BRACKETS` is a tag."""
        words = found[1].strip().casefold()
        if found[0].endswith(":") or found[0] == found.string.strip():
            return True
        # In a large corpus, an editor's "[the]" recurs by chance.
        enough = min(max(2, self._count // 500), _MOST_RECURRENCES)
        return len(self._transcripts.get(words, ())) >= enough or (words.count(" ") < 4 and bool(_SOUND.search(words)))

    def removed(self, text: str) -> str:
        return BRACKETS.sub(lambda found: " " if self.holds(found) else found[0], text)
