import inspect

import grimp
import pytest

from fusionlens.pipelines import ingestion, training
from fusionlens.workflows.ingest import SOURCES

WITHOUT_EFFECT = {"errors.py", "progress.py"}
COSTLY = [
    ingestion.read_source,
    ingestion.decode_images,
    ingestion.assemble_cohort,
    training.run_frozen_encoders,
    training.train_model,
    training.encode_rows,
]


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("fusionlens", cache_dir=None)


@pytest.mark.parametrize("node", COSTLY)
def test_a_step_that_names_its_code_names_all_that_it_imports(node, imports):
    function = node.__wrapped__
    used = [*inspect.getclosurevars(function).globals.values(), function.__annotations__["return"]]
    parts = [part for value in used for part in getattr(value, "__args__", [value])]
    modules = {part.__module__ for part in parts} | set(SOURCES.values() if node is ingestion.read_source else ())
    modules |= {upstream for module in modules for upstream in imports.find_upstream_modules(module)}
    named = ("storage", "study", "section.py", "spelling.py", *inspect.getclosurevars(node).nonlocals["code"])
    places = {"/".join(module.split(".")[1:]) + ".py" for module in modules}
    assert {place for place in places - WITHOUT_EFFECT if not place.startswith(named)} == set()
