"""Folds by patient within the training rows, on which the model's choices are tried."""

import numpy as np
import pandas as pd


def patient_folds(labels: np.ndarray, patients: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each row's fold, from 0. A patient's rows share one, and each class is dealt out evenly."""
    codes = pd.factorize(patients)[0]
    highest_label = np.zeros(codes.max() + 1, int)
    np.maximum.at(highest_label, codes, labels)
    shuffled = np.random.default_rng(seed).permutation(len(highest_label))
    dealt = shuffled[np.argsort(highest_label[shuffled], kind="stable")]
    return (np.argsort(dealt) % count)[codes]
