import numpy as np
import pytest

from fusionlens.errors import InputError
from fusionlens.simulation.coronary.population import draw_population


def test_prevalence_is_exact_and_copies_keep_their_reference(lesions):
    lesions["patient"] = lesions.index.astype(str)
    copies = draw_population(lesions, 10_000, 0.63, 0.2, seed=0)
    own = lesions.set_index("patient").loc[copies["patient"]]
    assert copies["label"].sum() == 6_300
    assert copies["id"].is_unique
    np.testing.assert_array_equal(copies["label"], own["ffr"] < 0.8)
    error = copies["flow"].to_numpy() / own["flow"].to_numpy()
    assert (error.mean(), error.std()) == pytest.approx((1, 0.2), abs=0.006)
    np.testing.assert_allclose(copies["percent_stenosis"], 1 - copies["stenosis_diameter"] / copies["artery_diameter"])
    assert (copies[["flow", "stenosis_diameter", "stenosis_length"]] > 0).all(axis=None)


def test_noise_levels_share_their_copies(lesions):
    quiet, loud = (draw_population(lesions, 500, 0.5, noise, seed=1) for noise in (0, 0.2))
    assert quiet["id"].equals(loud["id"])
    assert set(quiet["flow"]) == set(lesions["flow"])


def test_one_sided_references_and_too_small_a_population_are_refused(lesions):
    with pytest.raises(InputError, match="both sides"):
        draw_population(lesions[:10], 100, 0.63, 0.1, 0)
    with pytest.raises(InputError, match="no room"):
        draw_population(lesions, 20, 0.63, 0.1, 0)
