"""An audited model as an MLflow model that runs where FusionLens is not installed."""

import logging
import re
from importlib import metadata
from pathlib import Path

from fusionlens.auditing.stored import AuditedModel
from fusionlens.storage import records

_PACKAGE = Path(__file__).parents[1]


def package(model: Path, target: Path) -> None:
    """Write the folder `model` with a copy of FusionLens's code. It gets no input example, which would be a patient."""
    from mlflow.pyfunc import save_model

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    fitted = records.load(AuditedModel, model).fitted
    encoders = [getattr(spec, "encoder", "") for spec in fitted.inputs.values()]
    extras = {"imaging"} if any(encoders) else set()
    extras |= {"xray" for encoder in encoders if encoder.startswith("torchxrayvision")}
    save_model(
        str(target),
        python_model=str(Path(__file__).with_name("served.py")),
        artifacts={"model": str(model)},
        code_paths=[str(_PACKAGE)],
        pip_requirements=_requirements(extras),
        signature=False,  # MLflow would refuse whole numbers and absent columns, which scoring takes
        metadata={
            "classes": list(fitted.classes),
            "inputs": {name: {"kind": spec.kind, "columns": spec.fields(name)} for name, spec in fitted.inputs.items()},
        },
    )


def _requirements(extras: set[str]) -> list[str]:
    """What FusionLens depends on, as installed. Not its own name, which on a package index would be a stranger's."""
    installed = {_plain(found.name): found.version for found in metadata.distributions()}
    pins = set()
    for line in metadata.requires("fusionlens") or ():
        name, extra = _plain(re.split(r"[^\w.-]", line)[0]), re.search(r"extra == .(\w+)", line)
        if name != "fusionlens" and name in installed and (not extra or extra[1] in extras):
            pins.add(f"{name}=={installed[name].partition('+')[0]}")  # indexes do not know builds such as +cpu
    return sorted(pins)


def _plain(name: str) -> str:
    return re.sub(r"[._]", "-", name).lower()
