"""How large an input may be. Each limit lies above real use, and docs/data.md states it."""

MAX_ROW_LENGTH = 10_000_000
"""It counts characters or ids."""
MAX_JSON_OBJECT_BYTES = 256 << 20
"""It limits a file with its rows under a key, which is parsed whole."""
MAX_CLIP_SECONDS = 3600
MAX_RECORDING_SECONDS = 12 * 3600
"""It limits a compressed recording that is decoded whole to cut segments from it."""
MAX_TRANSCRIBED_SECONDS = 72 * 3600
"""It limits a file given to `snaketune predict`, which is held in memory at 115 MB an hour."""
MAX_EXPANSION = 200
MAX_ARCHIVE_MEMBERS = 10_000_000
_ALWAYS_ALLOWED_BYTES = 256 << 20


def allowed_bytes(packed_bytes: int) -> int:
    """What an archive or a compressed file of this size may unpack to."""
    return max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed_bytes)
