from dataclasses import replace

import numpy as np
import pytest

from fusionlens.errors import InputError
from fusionlens.influence import Influence
from fusionlens.workflows.ava import example_stories, patient_story, stories_page
from fusionlens.workflows.ava.growth import stages_of
from fusionlens.workflows.ava.story import _story


def test_a_story_shows_the_anchors_in_clinical_units(simulated):
    table = simulated.cohort.table.set_index("id")
    story = patient_story(simulated.cohort, simulated.candidates)
    anchor = table.loc[story.anchors.index[0]]
    assert (table.loc[story.id, "split"], story.call, anchor["split"]) == ("test", "sepsis", "train")
    assert story.values.loc["heart_rate", anchor.name] == "{:g} to {:g}".format(*anchor.filter(like="heart_rate"))
    assert list(story.anchors["outcome"] == "sepsis") == list(table.loc[story.anchors.index, "label"] == 1)
    assert story.anchors["influence"].sum() == pytest.approx(1)
    assert story.opponent["influence"].item() < 0
    assert story.shared
    assert story.over_time["anchor"].iloc[-1] == anchor.name
    assert story.report.patient_level
    assert anchor.name in story.report.html()


@pytest.mark.parametrize("lacking", ["patient", "first anchor", "last anchor"])
def test_what_was_not_measured_is_not_in_common(simulated, lacking):
    stages = stages_of(simulated.cohort, simulated.candidates)
    story = patient_story(simulated.cohort, simulated.candidates)
    ids = simulated.cohort.table["id"].tolist()
    assert story.values.loc[list(story.shared), [story.id, *story.anchors.index]].notna().all().all()

    # The features stay as they are, as when the gap itself moves the risk.
    stay = {"patient": story.id, "first anchor": story.anchors.index[0], "last anchor": story.anchors.index[-1]}
    stages[-1].missing[ids.index(stay[lacking]), list(simulated.cohort.inputs).index(story.shared[0])] = True
    assert _story(stages, ids.index(story.id)).shared == story.shared[1:]


def test_anchors_are_different_people(simulated):
    story = patient_story(simulated.cohort, simulated.candidates)
    table = simulated.cohort.table
    one_person = table["patient"].mask(table["id"].isin(story.anchors.index[:2]), "readmitted")
    again = patient_story(replace(simulated.cohort, table=table.assign(patient=one_person)), simulated.candidates)
    assert list(again.anchors.index[:2]) == list(story.anchors.index[[0, 2]])
    assert len(again.anchors) == len(story.anchors)


def test_a_training_patient_is_not_their_own_anchor(simulated):
    stay = simulated.cohort.table.query("split == 'train'")["id"].iloc[0]
    story = patient_story(simulated.cohort, simulated.candidates, stay)
    assert story.in_training
    assert stay not in [*story.anchors.index, *story.over_time["anchor"]]
    with pytest.raises(InputError, match="no stay with that id"):
        patient_story(simulated.cohort, simulated.candidates, "nobody")


@pytest.mark.parametrize("call", [0, 1])
def test_the_counterfactual_is_a_change_in_risk_whichever_the_call(simulated, call):
    final = stages_of(simulated.cohort, simulated.candidates)[-1]
    row = next(row for row in final.explained if final.predictions[row] == call)
    anchor = int(final.anchors(np.array([row])).rows[0, 0])
    influence = Influence(final.head, final.z[final.train], final.y[final.train])
    slopes = influence.counterfactual(final.z[[row]], [1], rows=anchor)[0]
    past, fields = final.cohort.take(final.train[[anchor]]), ["heart_rate.min", "heart_rate.max"]
    past.table[fields] += final.cohort.table.loc[final.train, fields].std()
    expected = (
        final.risk[row] * slopes @ (final.model.encode(past).z[0] - final.z[final.train[anchor]]) / len(final.train)
    )
    assert final.counterfactual(row, anchor)["heart_rate"] == pytest.approx(expected, rel=1e-2)


def test_the_examples_are_right_and_wrong_calls(simulated):
    stories = example_stories(simulated.cohort, simulated.candidates)
    assert len({(story.call, story.outcome) for story in stories}) == 4
    assert [finding.topic[:7] for finding in stories_page(stories).findings] == ["Rightly"] * 2 + ["Wrongly"] * 2
