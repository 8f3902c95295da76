"""Macro F1 as a mean over rows, which intervals, paired comparisons and the forecast need of every measure."""

import numpy as np
from numpy.typing import NDArray


def macro_f1_by_row(references: NDArray, hypotheses: NDArray) -> NDArray:
    """Gives the jackknife's pseudo-values (Tukey 1958), moved so that their mean is exactly the macro F1.

    As in scikit-learn, the classes are those that occur on either side. A value may lie outside 0 to 1.
    """
    count = len(references)
    names, ids = np.unique(np.concatenate([references, hypotheses]), return_inverse=True)
    wanted, given = ids[:count], ids[count:]
    is_right = wanted == given
    hits, mentions = 2 * np.bincount(wanted, is_right, len(names)), np.bincount(ids)
    f1 = hits / mentions
    # Leaving a row out changes its own class, and the one that it was taken for.
    own = (hits[wanted] - 2 * is_right) / np.maximum(mentions[wanted] - 1 - is_right, 1) - f1[wanted]
    other = np.where(is_right, 0, hits[given] / np.maximum(mentions[given] - 1, 1) - f1[given])
    gone = (mentions[wanted] == 1 + is_right).astype(int) + (mentions[given] == 1)
    without = (f1.sum() + own + other) / np.maximum(len(names) - gone, 1)
    return f1.mean() + (count - 1) * (without.mean() - without)
