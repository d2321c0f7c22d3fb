import click
import pytest

from fusionlens.project.command import parse_params, run_command


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("source=src #2,new=0102,study=042", {"source": "src #2", "new": "0102", "study": "042"}),
        ("source=[old] ward,new=[2024]", {"source": "[old] ward", "new": "[2024]"}),
        (r"source=C:\cases\a=b, title=St Mary's: ICU,", {"source": r"C:\cases\a=b", "title": "St Mary's: ICU"}),
        ("title='Heart, lungs',seed=3", {"title": "Heart, lungs", "seed": 3}),
        ("network.hidden=[8,4],network.dropout=0.5", {"network": {"hidden": [8, 4], "dropout": 0.5}}),
        ("audit.patterns=[[a,b],[c]],audit.compare=[]", {"audit": {"patterns": [["a", "b"], ["c"]], "compare": []}}),
        ("data.label.positive=[042,428.20,NO]", {"data": {"label": {"positive": ["042", "428.20", "NO"]}}}),
        ("inputs.a={kind: number, column: 007}", {"inputs": {"a": {"kind": "number", "column": "007"}}}),
        ("inputs.a.path={file},inputs.b=null", {"inputs": {"a": {"path": "{file}"}, "b": None}}),
        ("model.arguments.rate=1e-3,model.arguments.bias=no", {"model": {"arguments": {"rate": 0.001, "bias": False}}}),
        ("options.size=0.20,options.on=true", {"options": {"size": 0.2, "on": True}}),
        ("", {}),
    ],
)
def test_params_are_read_as_typed(text, expected):
    assert parse_params(text) == expected


@pytest.mark.parametrize("text", ["subgroups=age,sex", "=3", "a..b=1", "network.hidden=[8,4", "data={a: 1, a: 2}"])
def test_what_is_not_key_and_value_is_refused(text):
    with pytest.raises(click.BadParameter):
        parse_params(text)


def test_params_in_a_file_of_options_keep_their_codes(tmp_path):
    (file := tmp_path / "run.yml").write_text("run:\n  params: {new: 0102, data: {sheet: 1.10}, size: 0.20}")
    context = run_command().make_context("run", [f"--config={file}"])
    assert context.params["params"] == {"new": "0102", "data": {"sheet": "1.10"}, "size": 0.2}


def test_several_params_options_all_count_and_a_repeated_key_is_refused():
    context = run_command().make_context("run", ["--params=inputs.age=null", "--params=study=s"])
    assert context.params["params"] == {"inputs": {"age": None}, "study": "s"}
    with pytest.raises(click.BadParameter, match="seed is given twice"):
        run_command().make_context("run", ["--params=seed=1", "--params=seed=2"])
