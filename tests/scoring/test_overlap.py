"""Planted overlaps, and cohorts without any. Fusion features are the inputs themselves."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fusionlens.head import Layout
from fusionlens.inputs import ImageInput, NumberInput
from fusionlens.models import EncodedCohort
from fusionlens.scoring.overlap import find_overlap

COARSE = ("age", "sex")
LABS = (*COARSE, "weight", "crp", "urea")
PICTURES = (*COARSE, "film")


def people(rng, count=400, unlike=0):
    """`unlike` patients are older, more alike among themselves, and lack more results."""
    table = pd.DataFrame(
        {
            "patient": [f"P{number}" for number in range(count)],
            "label": rng.integers(2, size=count),
            "split": np.where(np.arange(count) % 5, "train", "test"),
            "age": rng.normal(60 + 10 * unlike, 12 / (1 + unlike), count).round(),
            "sex": rng.integers(2, size=count),
            "weight": rng.normal(75, 12, count).round(1),
            "crp": rng.lognormal(2, 1, count).round(1),
            "urea": rng.lognormal(2, 0.5, count).round(1),
            "film": list(rng.normal(size=(count, 10)) / (1 + unlike)),
        }
    )
    table.loc[rng.random(count) < 0.1 + 0.6 * unlike, ["weight", "crp", "urea"]] = np.nan
    return table


def later_visits(rng, table):
    changes = {name: (table[name] * rng.lognormal(0, 0.03, len(table))).round(1) for name in ("weight", "crp", "urea")}
    films = [0.8 * film + 0.6 * rng.normal(size=10) for film in table["film"]]
    return table.assign(age=table["age"] + 1, film=films, **changes)


def renamed(table):
    return table.assign(patient=[f"Q{number}" for number in range(len(table))])


def overlap(new, old, names):
    inputs = {name: ImageInput(kind="image") if name == "film" else NumberInput(kind="number") for name in names}
    layout = Layout(names, tuple(10 if name == "film" else 1 for name in names), ())

    def encoded(table):
        z = np.column_stack(
            [np.stack(table[name].fillna(old[name][1:9].mean()) if name != "film" else table[name]) for name in names]
        )
        return EncodedCohort(z.astype(np.float32), table[list(names)].isna().to_numpy(), table.reset_index(drop=True))

    return find_overlap(SimpleNamespace(inputs=inputs, layout=layout), encoded(new), encoded(old))


RNG = np.random.default_rng(0)
OLD = people(RNG)
FITTED = (OLD["split"] != "test").to_numpy()


def test_a_few_patients_under_new_pseudonyms_are_singled_out():
    shared = OLD[FITTED].dropna()[:12]
    found = overlap(renamed(pd.concat([shared, people(np.random.default_rng(1))])), OLD, LABS)
    assert np.flatnonzero(found.seen).tolist() == list(range(12))
    assert not found.unplaced


def test_a_picture_that_was_saved_again_gives_its_patient_away():
    rng = np.random.default_rng(1)
    new = renamed(OLD.assign(age=OLD["age"] + 1, film=[film + rng.normal(0, 0.03, 10) for film in OLD["film"]]))
    assert overlap(new, OLD, PICTURES).seen.tolist() == FITTED.tolist()


@pytest.mark.parametrize("names", [COARSE, LABS, PICTURES])
def test_later_visits_are_left_out_under_their_ids_and_withhold_the_verdict_under_new_ones(names):
    visits = later_visits(np.random.default_rng(1), OLD)
    found = overlap(visits, OLD, names)
    assert (found.seen.tolist(), found.unplaced) == (FITTED.tolist(), False)
    assert overlap(renamed(visits), OLD, names).unplaced or names == COARSE  # age and sex alone cannot tell


def test_rows_too_coarse_to_single_anyone_out_still_show_the_same_table():
    found = overlap(renamed(OLD), OLD, COARSE)
    assert (found.seen.any(), found.unplaced) == (False, True)


def test_a_known_id_that_is_no_running_number_is_the_same_patient():
    numbers = [str(number) for number in np.random.default_rng(1).integers(10**8, size=len(OLD))]
    found = overlap(people(np.random.default_rng(2)).assign(patient=numbers), OLD.assign(patient=numbers), LABS)
    assert found.seen.tolist() == FITTED.tolist()


@pytest.mark.parametrize("names", [COARSE, LABS, PICTURES])
def test_other_people_with_the_same_numbering_raise_few_false_alarms(names):
    rng = np.random.default_rng(3)
    results = [overlap(people(rng, unlike=trial % 2), people(rng), names) for trial in range(12)]
    assert sum(found.unplaced or found.seen.any() for found in results) <= 1


def test_where_most_rows_are_old_ones_those_with_few_values_go_too():
    assert overlap(renamed(OLD), OLD, LABS).seen[FITTED].all()
    assert overlap(OLD, OLD, LABS).seen.tolist() == FITTED.tolist()


def test_one_lasting_value_among_changing_ones_shows_later_visits():
    rng = np.random.default_rng(1)
    old = OLD.assign(weight=rng.normal(75, 12, len(OLD)).round(2))
    assert overlap(renamed(people(rng).assign(weight=old["weight"])), old, (*LABS, "film")).unplaced


def test_patients_with_the_same_many_diagnoses_are_not_taken_for_one():
    names = tuple(f"diagnosis {number}" for number in range(12))

    def diagnosed(seed):
        rng = np.random.default_rng(seed)
        flags = rng.logistic(size=(1000, len(names))) < rng.normal(-2, 2, (1000, 1))
        return people(rng, 1000).assign(**dict(zip(names, flags.T.astype(float), strict=True)))

    for seed in range(3):
        old = diagnosed(seed)
        assert not overlap(renamed(diagnosed(seed + 10)), old, names).seen.any()
    assert overlap(renamed(old), old, names).seen[old["split"] == "train"].all()
