import pytest

from tests.browser import read_pages


def test_the_methods_are_compared_with_the_truth(kedro):
    settings = {"data": {"rows": 600}, "training": {"max_epochs": 5, "learning_rate": 0.01}}
    run = kedro("validate_importance", **settings, pipelines={"validate_importance": {"problems": 3}})
    problem = run.summary["problems"]["3"]
    assert problem["truth"]["independent"] == 1 and problem["accuracy"] > 0.75
    squares = [(share - problem["truth"][name]) ** 2 for name, share in problem["shares"]["average"].items()]
    assert run.summary["rmse"]["average"] == pytest.approx((sum(squares) / 4) ** 0.5)
    assert run.summary["rmse"]["reliance"] < run.summary["rmse"]["average"] and run.summary["rmse"]["ideal"] < 1e-6
    assert run.summary["simulated"] and "0.084" in run.html
    assert all("not a medical device" in text for text in read_pages(run.report))
