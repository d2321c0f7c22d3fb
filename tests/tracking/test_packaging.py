from types import SimpleNamespace

from fusionlens.tracking import packaging


def test_a_served_model_pins_the_extras_that_it_needs_in_the_builds_that_are_installed(monkeypatch):
    installed = {"torch": "2.9+cpu", "xgboost_cpu": "3.2", "lightgbm": "4.6"}
    libraries = [SimpleNamespace(name=name, version=version) for name, version in installed.items()]
    requirements = ["torch>=2.6", "xgboost>=3.1; extra == 'xgboost'", "lightgbm>=4; extra == 'lightgbm'"]
    metadata = SimpleNamespace(distributions=lambda: libraries, requires=lambda _: requirements)
    monkeypatch.setattr(packaging, "metadata", metadata)
    assert packaging._requirements({"xgboost"}) == ["torch==2.9", "xgboost-cpu==3.2"]
