import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusionlens.inputs.notes.sentences import sentences
from fusionlens.inputs.notes.words import common_terms, term_marks, terms


@given(st.text(st.sampled_from("aB1. \n:;-\u3002"), max_size=400))
def test_sentences_lose_nothing(text):
    assert "".join(sentences(text)).replace(" ", "") == "".join(text.split())


def test_a_denial_ends_at_a_turn_and_no_change_is_none():
    for sentence in ("No mass, but effusion", "No change in the effusion"):
        assert terms("effusion") <= terms(sentence)


@pytest.mark.parametrize(("holders", "is_kept"), [(10, False), (11, True), (29, True), (30, False)])
def test_a_term_counts_by_its_patients_and_not_by_their_notes(holders, is_kept):
    texts = ["Leprosy." if patient < holders else "Well." for patient in range(40)]
    vocabulary = common_terms(texts * 5, list(map(str, range(40))) * 5)
    assert term_marks(["Known LEPROSY"], vocabulary).sum() == is_kept
