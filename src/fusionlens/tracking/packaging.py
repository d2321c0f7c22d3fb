"""An audited model as an MLflow model that runs where FusionLens is not installed."""

import logging
import re
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fusionlens.by_outcome import ByOutcome, each_outcome, first_of

SCRIPT_NAME = "served.py"
# MLflow stores this script and runs it, so that nothing is pickled. It meets the version's own copy of FusionLens in a
# fresh process, and any later release in one that has imported FusionLens already. So it uses just one name.
SCRIPT = """from mlflow.models import set_model

from fusionlens.tracking.served import Served

set_model(Served())
"""
_PLACEHOLDER_SCRIPT = """import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class Withheld(PythonModel):
    def load_context(self, context):
        raise MlflowException({message!r})

    def predict(self, context, model_input: pd.DataFrame, params=None):
        self.load_context(context)


set_model(Withheld())
"""
_PACKAGE = Path(__file__).parents[1]


def package(model: Path, target: Path) -> None:
    """Write the folder `model` with a copy of FusionLens's code. It gets no input example, which would be a patient."""
    from fusionlens.auditing.stored import StoredAudit

    audits = StoredAudit.load_shared(model)
    fitted = first_of(audits).model.fitted
    classes = each_outcome(lambda audit: list(audit.model.fitted.classes), audits)
    inputs = {name: {"kind": spec.kind, "columns": spec.fields(name)} for name, spec in fitted.inputs.items()}
    _save(
        SCRIPT,
        target,
        artifacts={"model": str(model)},
        code_paths=[str(_PACKAGE)],
        pip_requirements=_requirements(fitted.extras()),
        metadata={"classes": dict(classes) if isinstance(classes, ByOutcome) else classes, "inputs": inputs},
    )


def package_placeholder(study: str, target: Path) -> None:
    """Write what stands in for a model that must not be shared: loading it says why, and what to do."""
    message = (
        "This version cannot be served: its files could single out patients, so they are in the data folder only. "
        + how_to_serve_again(study)
    )
    _save(_PLACEHOLDER_SCRIPT.format(message=message), target, pip_requirements=[])


def how_to_serve_again(study: str) -> str:
    return (
        f"For a champion that can be served, run `fusionlens run --pipeline=retrain --params=study={study},seed=N` "
        "with a seed that you have not used. If that version is rejected, read its report; "
        f"`fusionlens rollback {study} --to VERSION` puts it to use all the same."
    )


def _save(script: str, target: Path, **options: Any) -> None:
    from mlflow.pyfunc import save_model

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    with TemporaryDirectory() as scratch:
        file = Path(scratch, SCRIPT_NAME)
        file.write_text(script, encoding="utf-8")
        # With a signature, MLflow would refuse whole numbers and absent columns, which scoring takes.
        save_model(str(target), python_model=str(file), signature=False, **options)


def _requirements(extras: set[str]) -> list[str]:
    """What FusionLens depends on, as installed. Not its own name, which on a package index would be a stranger's."""
    installed = {_normal_name(library.name): library.version for library in metadata.distributions()}
    pins = set()
    for requirement in metadata.requires("fusionlens") or ():
        name = _normal_name(re.split(r"[^\w.-]", requirement)[0])
        extra = re.search(r"extra == .(\w+)", requirement)
        if name not in installed and f"{name}-cpu" in installed:  # the same library, in a lighter build
            name = f"{name}-cpu"
        if name != "fusionlens" and name in installed and (not extra or extra[1] in extras):
            version = installed[name].partition("+")[0]  # indexes do not know builds such as +cpu
            pins.add(f"{name}=={version}")
    return sorted(pins)


def _normal_name(name: str) -> str:
    return re.sub(r"[._]", "-", name).lower()
