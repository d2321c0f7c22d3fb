"""Take up the model that a study names, in place of training one."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from fusionlens import privacy
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.inputs import cell_inputs
from fusionlens.inputs.scaling import shareable
from fusionlens.models.adopted import AdoptedModel
from fusionlens.models.importing import find_factory, read_checkpoint
from fusionlens.models.ordinary import rows_for_statistics
from fusionlens.study import Study
from fusionlens.study.own_model import OwnModel


def adopt(cohort: Cohort, study: Study) -> AdoptedModel:
    """Load the model that `study.model` names, and check on its training rows that it can be cut and reproduced.

    Raises:
        InputError: if the model cannot be built, does not fit the study, or could be judged on its own training rows.
    """
    if study.model is None:
        raise InputError(f"Study {study.name!r} names no `model`.")
    study.model.require_split(study.data)
    if lacking := [name for name in study.inputs if name not in cohort.inputs]:
        raise InputError(f"The source lacks the model's input {lacking[0]!r}.")

    weights, hyperparameters = read_checkpoint(study.model.weights)
    own = _self_contained(study.model, hyperparameters)
    train = cohort.take(cohort.rows_of("train"))
    ordinary = rows_for_statistics(train.table, cohort.inputs)
    preprocessing = {
        name: spec.fit_own_model(name, train.table, ordinary, own.expectation(name))
        for name, spec in cell_inputs(cohort.inputs).items()
    }
    accelerator = study.training.accelerator
    model = AdoptedModel(cohort.inputs, cohort.classes, own, preprocessing, weights, accelerator=accelerator)
    model = replace(model, absent=_absent_columns(model, train.take(np.flatnonzero(ordinary)))).with_witness()

    classes = model.head(model.absent[None]).classes
    if classes != len(cohort.classes):
        raise InputError(f"The model tells {classes} classes apart, but the study has {len(cohort.classes)}.")
    return model


def _self_contained(own: OwnModel, hyperparameters: dict[str, Any]) -> OwnModel:
    """Settings that build the model from any folder, and without its checkpoint."""
    accepted = inspect.signature(find_factory(own)).parameters
    arguments = {key: value for key, value in hyperparameters.items() if key in accepted} | own.arguments
    factory = f"{own.code_file.resolve()}:{own.factory.rpartition(':')[2]}" if own.code_file else own.factory
    return own.model_copy(update={"arguments": arguments, "factory": factory})


def _absent_columns(model: AdoptedModel, train: Cohort) -> np.ndarray:
    """For each input, what the model makes of its own mark of absence; without one, the training mean."""
    empty_row = Cohort.of_one_empty_row(model.inputs, model.classes)
    absent = model.encode_as_given(empty_row).z[0].astype(np.float64)
    encoded = model.encode_as_given(train)
    patients = train.table["patient"].to_numpy()
    for position, (name, columns) in enumerate(model.layout.slices.items()):
        present = ~encoded.missing[:, position]
        marked = model.inputs[name].own_model_marks_absence(model.own.expectation(name))
        if not marked and privacy.group_size(present, patients) >= privacy.SMALLEST_GROUP:
            means = shareable(encoded.z[present, columns].astype(np.float64), patients[present]).mean().to_numpy()
            absent[columns] = np.where(np.isnan(means), absent[columns], means)
    return absent
