"""Audit clinical classifiers that fuse images with tabular inputs."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# These libraries send usage data unless told otherwise before they are imported.
for _switch in ("KEDRO_DISABLE_TELEMETRY", "MLFLOW_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_switch, "true")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from fusionlens import sources as sources
    from fusionlens.attribution import importance as importance
    from fusionlens.attribution import shapley as shapley
    from fusionlens.auditing.audit import audit as audit
    from fusionlens.auditing.predictions import audit_predictions as audit_predictions
    from fusionlens.head import BlackBox as BlackBox
    from fusionlens.head import FusionHead as FusionHead
    from fusionlens.head import Sample as Sample
    from fusionlens.head import split_model as split_model
    from fusionlens.influence import Influence as Influence
    from fusionlens.missing import missing_inputs as missing_inputs
    from fusionlens.reliability import Reliability as Reliability
    from fusionlens.tracking.in_use import evaluate as evaluate
    from fusionlens.tracking.in_use import score as score

# Names load on first use, so that `import fusionlens` does not wait for PyTorch.
_HOMES = {
    "BlackBox": "head",
    "FusionHead": "head",
    "Influence": "influence",
    "Reliability": "reliability",
    "Sample": "head",
    "audit": "auditing.audit",
    "audit_predictions": "auditing.predictions",
    "evaluate": "tracking.in_use",
    "importance": "attribution",
    "missing_inputs": "missing",
    "score": "tracking.in_use",
    "shapley": "attribution",
    "split_model": "head",
}


def __getattr__(name: str) -> Any:
    if name == "sources":
        return import_module("fusionlens.sources")
    if name in _HOMES:
        return getattr(import_module(f"fusionlens.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fusionlens' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, "sources"]
