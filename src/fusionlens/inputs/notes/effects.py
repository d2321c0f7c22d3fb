"""What each sentence of a note adds to a model's output."""

from collections.abc import Callable

import numpy as np

from fusionlens.inputs.notes.encoder import pooled_so_far

_ORDERS = 4  # each is also taken backwards


def sentence_effects(vectors: np.ndarray, marks: np.ndarray, output: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The mean change in `output` when each sentence joins some of the others, as in a Shapley value.

    Leaving one sentence out would miss a finding that is stated twice. A note of one sentence gets a zero.

    Args:
        vectors, marks: each sentence's encoding, and its marks of common terms.
        output: from the features of notes (notes, features) to a number for each.
    """
    rng = np.random.default_rng(0)
    sums, counts = np.zeros((2, len(vectors)))
    for _ in range(_ORDERS):
        forwards = rng.permutation(len(vectors))
        for order in (forwards, forwards[::-1]):
            features = np.hstack([pooled_so_far(vectors[order]), np.maximum.accumulate(marks[order])])
            sums[order[1:]] += np.diff(output(features))
            counts[order[1:]] += 1
    return sums / np.maximum(counts, 1)
