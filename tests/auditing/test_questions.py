import pickle
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest

import fusionlens as fl
from fusionlens.auditing.answers import Answers, answer_types
from fusionlens.auditing.question import LeftOut
from fusionlens.auditing.questions import QUESTIONS
from fusionlens.report import Report
from fusionlens.storage import records
from tests.auditing import toy_question
from tests.heads import normal

Z = normal(400, 2)
Y = Z[:, 0] + normal(1, 400, 1)[0] > 0
HEAD = fl.FusionHead(lambda z: z[:, 0], {"lab": 1, "age": 1}, Z)
VALIDATION, TEST = fl.Sample(Z[:200], Y[:200]), fl.Sample(Z[200:], Y[200:])


@dataclass(frozen=True)
class Shelf:
    answers: Answers = field(metadata=records.typed_by(lambda _: answer_types()))


@pytest.fixture
def with_toy():
    QUESTIONS.append(toy_question.QUESTION)
    yield
    QUESTIONS.remove(toy_question.QUESTION)


def through_storage(answers, folder):
    records.save(Shelf(answers), folder)
    return records.load(Shelf, folder).answers


def test_a_new_question_reaches_the_results_the_page_and_the_summary(with_toy, tmp_path):
    sites = pd.DataFrame({"site": np.where(TEST.z[:, 0] >= 0, "north", "south")})
    report = fl.audit(HEAD, VALIDATION, replace(TEST, groups=sites), classes=["well", "ill"], compare=[])
    assert report.results.flags.by_site == report.summary["flag_rates"] == {"north": 1, "south": 0}
    assert "Most often “ill” at north." in report.html()
    assert "<h2>Flag rates</h2>" in report.html()
    assert (toy_question.QUESTION.dataset, toy_question.QUESTION.node) == ("flags", "answer_flags")

    stored = through_storage(report.results, tmp_path)
    assert Report("", stored.chapters(("well", "ill"))).findings == report.findings
    assert pickle.loads(pickle.dumps(stored)).flags == report.results.flags
    for question in QUESTIONS[:-1]:
        answer = stored[question.name]
        assert isinstance(answer, LeftOut) or question.preview(answer).axes


def test_a_question_whose_needs_are_not_met_is_left_out_with_a_line(with_toy, tmp_path):
    report = fl.audit(HEAD, VALIDATION, TEST, compare=[])
    assert "flag_rates" not in report.summary
    assert "This question was left out, as it needs each test patient&#39;s site." in report.html()
    assert through_storage(report.results, tmp_path).flags == LeftOut(("each test patient's site",))


def test_chapters_are_made_from_whichever_answers_there_are():
    answers = Answers(flags_of_a_removed_question=None, importance=LeftOut(("inputs",)))
    assert [chapter.title for chapter in answers.chapters(("a", "b"))] == ["Which inputs the model relies on"]
    assert not hasattr(answers, "missing")


def test_each_question_has_a_name_of_its_own_and_takes_only_known_ones():
    names = {question.name for question in QUESTIONS}
    assert len(names) == len(QUESTIONS)
    assert {name for question in QUESTIONS for name in question.takes} <= names
