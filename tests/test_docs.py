import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import fusionlens as fl
from fusionlens.inputs import KINDS
from fusionlens.study.schema import AuditSettings, NetworkSettings, SplitSettings, Study, TrainingSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for number, example in enumerate(examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), names)


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
            anchors = {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}
            if not target.exists() or anchor not in anchors:
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_every_setting_and_public_name_is_documented():
    settings, reference = ((ROOT / "docs" / name).read_text() for name in ("settings.md", "python.md"))
    keys = {
        field.alias or key
        for part in (Study, SplitSettings, NetworkSettings, TrainingSettings, AuditSettings, *KINDS)
        for key, field in part.model_fields.items()
    }
    assert [key for key in keys - {"name"} if not re.search(rf"[`.]{key}`", settings)] == []
    assert [name for name in dir(fl) if f"fl.{name}" not in reference] == []


@pytest.mark.parametrize(
    ("name", "pipeline", "settings"),
    [
        ("audit-your-own-model", None, {}),
        ("explore-a-run", "rcc", {"data": {"rows": 400}, "audit": {"folds": 0, "compare": ["probability"]}}),
        ("a-sepsis-patient", "sepsis_ava", {"data": {"simulated_stays": 500}, "training": {"max_epochs": 3}}),
    ],
)
def test_notebooks_run_and_are_stored_without_outputs(name, pipeline, settings, kedro):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    if pipeline:
        kedro(pipeline, **settings)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": ROOT / "notebooks"}}).execute()
    shown = {kind for cell in notebook.cells for output in cell.get("outputs", []) for kind in output.get("data", {})}
    assert "text/html" in shown
    assert "image/svg+xml" in shown or ".plot(" not in nbformat.writes(notebook)
