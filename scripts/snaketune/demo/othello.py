"""Othello games of legal random play, many at once. A board is 64 bits: a1 is bit 0 and h1 is bit 7."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from snaketune.utils.rng import keyed_uniform

Boards = NDArray[np.uint64]

USUAL_GAMES = 20_000
MOST_GAMES = 10_000_000
_GAMES_AT_ONCE = 10_000
_MOST_MOVES = 60
_BLACK_START, _WHITE_START = 1 << 28 | 1 << 35, 1 << 27 | 1 << 36
_ALL, _NOT_FILE_A, _NOT_FILE_H = 2**64 - 1, 0xFEFEFEFEFEFEFEFE, 0x7F7F7F7F7F7F7F7F
# A step sideways must not wrap around the edge of the board.
_DIRECTIONS = [
    (8 * ranks + files, np.uint64({-1: _NOT_FILE_H, 0: _ALL, 1: _NOT_FILE_A}[files]))
    for ranks in (-1, 0, 1)
    for files in (-1, 0, 1)
    if ranks or files
]


def write(folder: Path, max_rows: int | None) -> Path:
    count = min(max_rows or USUAL_GAMES, MOST_GAMES)
    path = folder / "othello.parquet"
    schema = pa.schema({"input_ids": pa.list_(pa.int32())})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, count, _GAMES_AT_ONCE):
            moves = _play(np.arange(start, min(start + _GAMES_AT_ONCE, count)))
            played = moves >= 0
            offsets = np.concatenate([[0], played.sum(axis=1).cumsum()])
            writer.write_table(pa.table([pa.ListArray.from_arrays(offsets, moves[played])], schema=schema))
    return path


def _play(games: NDArray[np.int64]) -> NDArray[np.int32]:
    """A row of squares for each game number, filled up with -1."""
    mover = np.full(len(games), _BLACK_START, dtype=np.uint64)
    other = np.full(len(games), _WHITE_START, dtype=np.uint64)
    moves = np.empty((len(games), _MOST_MOVES), dtype=np.int32)
    for turn in range(_MOST_MOVES):
        legal = _legal_moves(mover, other)
        passing = legal == 0
        mover[passing], other[passing] = other[passing], mover[passing]
        legal[passing] = _legal_moves(mover[passing], other[passing])
        move = _pick(legal, keyed_uniform(games, turn))
        moves[:, turn] = np.where(move != 0, np.bitwise_count(move - np.uint64(1)).astype(np.int32), -1)
        flipped = _flips(move, mover, other)
        mover, other = other ^ flipped, mover | move | flipped
    return moves


def _step(boards: Boards, shift: int, allowed: np.uint64) -> Boards:
    return (boards << np.uint64(shift) if shift > 0 else boards >> np.uint64(-shift)) & allowed


def _run(start: Boards, other: Boards, shift: int, allowed: np.uint64) -> Boards:
    """The opponent's discs that follow `start` without a gap in one direction."""
    run = _step(start, shift, allowed) & other
    for _ in range(5):
        run |= _step(run, shift, allowed) & other
    return run


def _legal_moves(mover: Boards, other: Boards) -> Boards:
    ends = np.zeros_like(mover)
    for direction in _DIRECTIONS:
        ends |= _step(_run(mover, other, *direction), *direction)
    return ends & ~(mover | other)


def _flips(move: Boards, mover: Boards, other: Boards) -> Boards:
    flipped = np.zeros_like(move)
    for direction in _DIRECTIONS:
        run = _run(move, other, *direction)
        flipped |= run * ((_step(run, *direction) & mover) != 0)
    return flipped


def _pick(legal: Boards, chance: NDArray[np.float64]) -> Boards:
    """Draws one of each board's set bits, all equally likely, or 0 if it has none."""
    skipped = (chance * np.bitwise_count(legal)).astype(np.int64)
    for count in range(skipped.max()):
        legal = np.where(skipped > count, legal & (legal - np.uint64(1)), legal)
    return legal & (~legal + np.uint64(1))
