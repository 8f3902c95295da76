from collections import Counter

import pyarrow.parquet as pq
from scipy.stats import chisquare

from snaketune.demo import generate


def games_of(folder, count):
    return pq.read_table(generate("othello", folder, count))["input_ids"].to_pylist()


def flips(board, square, colour):
    """The rules on a plain board, a dict from (rank, file) to 1 for black or -1 for white."""
    if square in board:
        return []
    flipped = []
    for up in (-1, 0, 1):
        for right in (-1, 0, 1):
            line, at = [], (square[0] + up, square[1] + right)
            while board.get(at) == -colour:
                line.append(at)
                at = (at[0] + up, at[1] + right)
            if board.get(at) == colour:
                flipped += line
    return flipped


def can_move(board, colour):
    return any(flips(board, divmod(square, 8), colour) for square in range(64))


def replay(game):
    """Fails on an illegal move or an unfinished game, and returns the number of passes."""
    board, colour, passes = {(3, 3): -1, (4, 4): -1, (3, 4): 1, (4, 3): 1}, 1, 0
    for move in game:
        if not can_move(board, colour):
            colour, passes = -colour, passes + 1
        flipped = flips(board, divmod(move, 8), colour)
        assert flipped, f"{move} is illegal in {game}"
        board |= dict.fromkeys([divmod(move, 8), *flipped], colour)
        colour = -colour
    assert not can_move(board, 1) and not can_move(board, -1)
    return passes


def test_games_are_legal_and_played_to_the_end(tmp_path):
    games = games_of(tmp_path, 2000)
    short = [game for game in games if len(game) < 60]

    passes = sum(replay(game) for game in games[:150] + short)

    assert short and passes > 0


def test_moves_are_drawn_evenly(tmp_path):
    games = games_of(tmp_path, 4000)
    openings = Counter(tuple(game[:2]) for game in games)

    assert {first for first, _ in openings} == {19, 26, 37, 44}  # d3, c4, f5, e6
    assert len(openings) == 12
    assert chisquare(list(openings.values())).pvalue > 0.001
    assert len(set(map(tuple, games))) == 4000
