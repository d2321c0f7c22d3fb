import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fusionlens.inputs.norms.features import Cloud, FeatureNorm


def features(rows, seed, width=200):
    """Five strong directions, and noise in all."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 5)) @ np.random.default_rng(99).normal(size=(5, width)) + rng.normal(
        size=(rows, width)
    )


def test_the_distance_is_mahalanobis_s_under_the_stored_covariance():
    cloud, new = Cloud.fit(features(150, 0, 40), np.arange(150)), features(5, 1, 40)
    along, rest = cloud.variances[:-1].astype(float), float(cloud.variances[-1])
    correlation = cloud.directions.T * (along - rest) @ cloud.directions + rest * np.eye(40)
    precision = np.linalg.inv(correlation * np.outer(cloud.spread, cloud.spread))
    exact = cdist(new, cloud.mean[None], "mahalanobis", VI=precision)[:, 0]
    assert cloud.log_distances(new) == pytest.approx(np.log1p(exact**2) / 2, rel=1e-4)


def test_with_more_features_than_pictures_new_ones_pass_and_shuffled_ones_do_not():
    norm, new = FeatureNorm.fit(features(150, 0), np.arange(150)), features(1000, 1)
    assert (norm.cloud.log_distances(new) > norm.limit).mean() < 0.01
    assert (norm.cloud.log_distances(new[:, ::-1]) > norm.limit).mean() > 0.95


def test_no_patient_s_features_follow_from_the_cloud():
    """A whole covariance spans every row exactly, and its first direction is the odd patient's."""
    rows, patients = features(180, 0), np.minimum(np.arange(180), 150)
    odd = np.random.default_rng(1).normal(size=200)
    rows[150:] = 30 * odd
    cloud = Cloud.fit(rows, patients)

    def share_spanned(vectors):
        vectors = vectors / cloud.spread
        return ((vectors @ cloud.directions.T) ** 2).sum(1) / (vectors**2).sum(1)

    assert share_spanned(odd[None]) < 0.5
    assert share_spanned(rows[:150] - cloud.mean).max() < 0.97
    assert share_spanned(rows[:150] - cloud.mean).mean() < share_spanned(features(150, 2) - cloud.mean).mean() + 0.05


def test_too_few_patients_give_no_norm():
    assert FeatureNorm.fit(features(300, 0), np.arange(300) % 30) is None
