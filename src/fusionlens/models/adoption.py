"""Take up the model that a study names, in place of training one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.inputs import file_inputs
from fusionlens.models.adopted import adopt_module
from fusionlens.models.files.adoption import adopt_file
from fusionlens.models.files.formats import parts_of
from fusionlens.models.importing import module_files
from fusionlens.models.model import Model
from fusionlens.models.predictions import adopt_predictions
from fusionlens.study import Study
from fusionlens.study.own_model import ModelFile, ModelSettings, Predictions, PyTorchModel


class _Adopter(NamedTuple):
    """What takes up one kind of own model. Both functions are given that kind's settings."""

    adopt: Callable[[Cohort, Study, Any], Model]
    files: Callable[[Any], list[Path]]


_ADOPTERS: dict[type[ModelSettings], _Adopter] = {
    PyTorchModel: _Adopter(adopt_module, module_files),
    ModelFile: _Adopter(adopt_file, parts_of),
    Predictions: _Adopter(adopt_predictions, lambda _: []),
}


def adopt(cohort: Cohort, study: Study) -> Model:
    """Load the model that `study.model` names, and check it on its training rows.

    Raises:
        InputError: if the model cannot be loaded, does not fit the study, or could be judged on its own training rows.
    """
    if study.model is None:
        raise InputError(f"Study {study.name!r} names no `model`.")
    study.model.require_split(study.data)
    if lacking := [name for name in study.inputs if name not in cohort.inputs]:
        raise InputError(f"The source lacks the model's input {lacking[0]!r}.")
    if fault := study.model.fault(cohort.inputs):  # now that patterns of columns are matched
        raise InputError(f"{fault}.")
    return _ADOPTERS[type(study.model)].adopt(cohort, study, study.model)


def model_files(study: Study) -> list[Path]:
    """The files that a study's own model, or else its encoders, are read from, so that a change to one is noticed."""
    if study.model is None:
        return [file for spec in file_inputs(study.inputs).values() for file in spec.encoder_files()]
    return _ADOPTERS[type(study.model)].files(study.model)
