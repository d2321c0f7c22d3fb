"""The `model` of a study file: a trained model to audit in place of training one."""

from pathlib import Path

from fusionlens.study.section import Section


class OwnModel(Section):
    factory: str
    weights: Path
