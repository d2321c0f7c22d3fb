from functools import partial

import pandas as pd
import pluggy
import pytest
from kedro.framework.hooks import hook_impl, specs
from kedro.io import DataCatalog, MemoryDataset, Version
from kedro.pipeline import Node, Pipeline
from kedro.runner import SequentialRunner, ThreadRunner

from fusionlens.errors import InputError
from fusionlens.project import steps
from fusionlens.project.datasets import StepDataset
from fusionlens.project.hooks import StepHooks
from fusionlens.project.steps import step

CALLS = []
AGES = pd.DataFrame({"age": [40, 60]})


@step()
def add_years(table, years=1, _after=None, *, scratch):
    assert scratch.is_dir()
    CALLS.append("add_years")
    return table + years


@step()
def double(table):
    CALLS.append("double")
    return table * 2


@step(watch=lambda file: [file])
def read_file(file):
    CALLS.append("read_file")
    return pd.read_csv(file)


class Watcher:
    def __init__(self):
        self.outputs = {}

    @hook_impl
    def after_node_run(self, outputs):
        self.outputs |= outputs


@pytest.fixture
def run(tmp_path):
    """Runs nodes with `older` and `doubled` as stored datasets, and gives what hooks saw and which steps were made."""

    def run_nodes(*nodes, runner=None, hook=None, load_version=None, **inputs):
        CALLS.clear()
        manager = pluggy.PluginManager("kedro")
        for spec in (specs.NodeSpecs, specs.DatasetSpecs):
            manager.add_hookspecs(spec)
        watcher = Watcher()
        for plugin in filter(None, (StepHooks(), watcher, hook)):
            manager.register(plugin)
        datasets = {name: MemoryDataset(value) for name, value in ({"ages": AGES} | inputs).items()}
        datasets["older"] = StepDataset(path=tmp_path / "older", version=Version(load_version, "run"))
        datasets["doubled"] = StepDataset(path=tmp_path / "doubled", version=Version(None, "run"))
        (runner or SequentialRunner()).run(Pipeline(nodes), DataCatalog(datasets), manager)
        return {name: table["age"].tolist() for name, table in watcher.outputs.items()}, list(CALLS)

    return run_nodes


@pytest.mark.parametrize("runner", [SequentialRunner(), SequentialRunner(is_async=True), ThreadRunner()])
def test_a_step_returns_its_result_and_is_reused_until_an_input_changes(run, runner):
    nodes = [Node(add_years, {"years": "years", "table": "ages"}, "older"), Node(double, "older", "doubled")]
    results = {"older": [45, 65], "doubled": [90, 130]}
    assert run(*nodes, years=5, runner=runner) == (results, ["add_years", "double"])
    assert run(*nodes, years=5, runner=runner) == (results, [])
    assert run(*nodes, years=6, runner=runner)[0]["doubled"] == [92, 132]

    long = pd.DataFrame({"age": range(1000)})
    run(*nodes, years=5, ages=long)
    long.loc[500, "age"] = 0  # a cell that the table's text would not show
    assert run(*nodes, years=5, ages=long)[0]["older"][500] == 5


def test_position_keyword_and_waiting_make_no_difference(run):
    run(Node(add_years, ["ages", "years"], "older"), years=1)
    assert run(Node(add_years, {"table": "ages", "_after": "news"}, "older"), news="any")[1] == []
    assert run(Node(partial(add_years, years=1), "ages", "older"))[1] == []
    assert run(Node(partial(add_years, years=2), "ages", "older"))[0] == {"older": [42, 62]}


def test_a_step_runs_without_a_catalog_entry_without_hooks_and_as_a_helper(run, tmp_path):
    assert run(Node(add_years, "ages", "unlisted")) == ({"unlisted": [41, 61]}, ["add_years"])
    assert run(Node(lambda table: double(add_years(table)), "ages", "older"))[0] == {"older": [82, 122]}

    catalog = DataCatalog({"ages": MemoryDataset(AGES), "older": StepDataset(path=tmp_path / "plain")})
    SequentialRunner().run(Pipeline([Node(add_years, "ages", "older")]), catalog)
    assert catalog.load("older")["age"].tolist() == [41, 61]


def test_a_stored_value_that_a_plain_node_or_a_hook_changed_is_a_new_input(run):
    def nodes(years):
        def change_in_place(table):
            table["age"] += years
            return table

        first = Node(add_years, "ages", "older")
        return first, Node(change_in_place, "older", "changed"), Node(double, "changed", "doubled")

    assert run(*nodes(1))[0]["doubled"] == [84, 124]
    assert run(*nodes(1))[1] == []
    assert run(*nodes(2))[0]["doubled"] == [86, 126]

    class Replacer:
        @hook_impl
        def before_node_run(self):
            return {"older": AGES - 40}

    assert run(Node(double, "older", "doubled"))[0]["doubled"] == [82, 122]
    assert run(Node(double, "older", "doubled"), hook=Replacer())[0]["doubled"] == [0, 40]


def test_steps_from_one_factory_differ_by_what_they_enclose(run):
    def adding(years):
        return step()(lambda table: table + years)

    assert run(Node(adding(1), "ages", "older"))[0] != run(Node(adding(2), "ages", "older"))[0]


def test_an_earlier_version_can_be_loaded(run, tmp_path):
    run(Node(add_years, "ages", "older"))
    (first,) = tmp_path.glob("older/*/record.json")
    run(Node(add_years, ["ages", "years"], "older"), years=9)
    assert run(Node(double, "older", "doubled"), load_version=first.parent.name)[0] == {"doubled": [82, 122]}


def test_a_step_that_reads_files_is_made_again_once_a_decoder_is_installed(run, tmp_path, monkeypatch):
    AGES.to_csv(file := tmp_path / "ages.csv", index=False)
    node = Node(read_file, "file", "older")
    with monkeypatch.context() as patch:
        patch.setattr(steps, "installed_decoders", lambda: ["another"])
        assert [run(node, file=file)[1] for _ in range(2)] == [["read_file"], []]
    assert run(node, file=file)[1] == ["read_file"]


def test_a_result_of_another_type_than_the_catalog_says_is_refused(run, tmp_path):
    with pytest.raises(InputError, match="Correct `holds`"):
        run(Node(double, "ages", "older"), ages=[1])
    assert not list(tmp_path.glob("older/*/*"))
