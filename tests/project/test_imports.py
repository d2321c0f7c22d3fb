import inspect
from pathlib import Path

import grimp
import pytest

import fusionlens
from fusionlens.pipelines.ingest import nodes as ingest
from fusionlens.pipelines.training import nodes as training
from fusionlens.project.imports import imported_files
from fusionlens.workflows.ingest import SOURCES

COSTLY = [
    ingest.read_source,
    ingest.decode_images,
    ingest.assemble_cohort,
    training.run_frozen_encoders,
    training.train_model,
    training.encode_rows,
]


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("fusionlens", cache_dir=None)


@pytest.mark.parametrize("node", COSTLY)
def test_a_costly_step_depends_on_all_that_it_imports_and_not_on_the_audit(node, graph):
    function = node.__wrapped__
    used = [*inspect.getclosurevars(function).globals.values(), function.__annotations__["return"]]
    parts = [part for value in used for part in getattr(value, "__args__", [value])]
    modules = {part.__module__ for part in parts} | set(SOURCES.values() if node is ingest.read_source else ())
    modules |= {upstream for module in modules for upstream in graph.find_upstream_modules(module)}

    files = imported_files(function)
    assert all((Path(fusionlens.__file__).parent / file).exists() for file in files)
    named = {f"fusionlens/{file}".removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in files}
    assert modules - named == set()
    assert [file for file in files if file.startswith(("auditing", "report", "scoring", "project"))] == []


def _helper():
    from fusionlens.report import Report

    return Report


def test_a_function_with_a_helper_depends_on_what_the_helper_imports():
    assert {"report/page.py", "report/templates"} <= set(imported_files(uses_helper))


def uses_helper():
    return _helper()
