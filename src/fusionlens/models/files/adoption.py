"""Take up the model file that a study names."""

import logging
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.head.network import Output
from fusionlens.head.outputs import check_labels, settled_output
from fusionlens.inputs import cell_inputs, file_inputs
from fusionlens.models.encoded import with_training_means
from fusionlens.models.files.absence import find_absence, typical_row
from fusionlens.models.files.categories import Values
from fusionlens.models.files.class_order import class_order
from fusionlens.models.files.feeds import Feeds
from fusionlens.models.files.file_model import FileModel, digest_of
from fusionlens.models.files.formats import explained, format_of, load_runner, read_content
from fusionlens.models.files.runner import Runner
from fusionlens.models.ordinary import rows_for_statistics
from fusionlens.study import Study
from fusionlens.study.own_model import ModelFile

_MOST_VALUES_TRIED = 1 << 23  # training rows times columns, on which the reading of the outputs is checked

log = logging.getLogger(__name__)


def adopt_file(cohort: Cohort, study: Study, own: ModelFile) -> FileModel:
    """Load the file, match its columns and classes with the study's, and settle what it gets for absent inputs.

    Raises:
        InputError: if the file cannot be loaded, or its columns, categories or classes cannot be matched.
    """
    train = cohort.take(cohort.rows_of("train"))
    ordinary = rows_for_statistics(train.table, cohort.inputs)
    model = _matched_model(cohort, train, ordinary, own)
    feeds = model.feeds
    encoded = model.encode(train)
    images = [name for name in file_inputs(cohort.inputs) if own.expectation(name).absent is None]
    absent = with_training_means(model.absence.absent, feeds.layout, encoded.take(np.flatnonzero(ordinary)), images)

    tried = encoded.take(np.arange(0, len(train), 1 + len(train) * feeds.layout.width // _MOST_VALUES_TRIED))
    y = tried.table["label"].to_numpy(np.int64)
    outputs = model.outputs(np.asarray(tried.features))
    output = _output(feeds.runner, own, outputs)
    _check_outputs(outputs, y, len(cohort.classes), feeds.runner, own)
    labels = feeds.runner.labels if own.target is None else ()
    order: tuple[int, ...] = (0, 1)
    if own.target is None or own.classes:
        scores = np.diff(outputs) if outputs.shape[1] == 2 else outputs
        order = class_order(labels, own.classes, cohort.classes, study, scores, y)

    if model.holds_patients:
        log.warning(
            "%s holds %s. It is kept with the patient data, and not in the shared model or in MLflow. "
            "A served model reads it from that path.",
            own.file,
            model.holds_patients,
        )
    settled = own.model_copy(update={"select": feeds.runner.select, "output": output})
    return replace(model, own=settled, order=order, absence=replace(model.absence, absent=absent))


def _matched_model(cohort: Cohort, train: Cohort, ordinary: np.ndarray, own: ModelFile) -> FileModel:
    """The model as far as it can be settled before it has been run on any patient."""
    format_name = format_of(own.file)
    content = read_content(own.file, format_name)
    runner = load_runner(format_name, content, own)
    if own.trusted and format_name != "skops":
        raise InputError(f"`model.trusted` is for a skops file, and {own.file} is {runner.title}.")

    scalers, values = {}, {}
    for name, spec in cell_inputs(cohort.inputs).items():
        if spec.categorical:
            values[name] = _values(cohort.table[name], cohort.table["patient"])
        else:
            scalers[name] = spec.fit_own_model(name, train.table, ordinary, own.expectation(name))
    feeds = Feeds(runner, cohort.inputs, own, scalers, values)
    if own.select and runner.select is None:
        raise InputError(f"`model.select` is for a model with several outputs, and {own.file} has one.")
    for category in feeds.categories.values():
        category.check()
    with warnings.catch_warnings(action="ignore"):  # of the made-up values that are tried
        with explained(own.file, "cannot be run on a typical row of the study"):
            typical = typical_row(feeds)
            feeds.run(typical[None])
        absence = find_absence(feeds, typical)

    holds_patients = runner.holds_patients
    if naming := [name for name, category in feeds.categories.items() if category.model_names_rare_level]:
        holds_patients = holds_patients or f"a value of {naming[0]!r} that {privacy.FEW} patients have"
    return FileModel(
        inputs=cohort.inputs,
        classes=cohort.classes,
        own=own,
        preprocessing=scalers,
        format=format_name,
        content=np.frombuffer(content, np.uint8),
        digest=digest_of(content),
        own_extras=tuple(sorted(runner.extras())),
        holds_patients=holds_patients,
        values=values,
        absence=absence,
    )


def _values(cells: pd.Series, patients: pd.Series) -> Values:
    common = list(privacy.common_values(cells, patients).index)
    return Values(tuple(common), tuple(sorted(set(cells.dropna()) - set(common))))


def _output(runner: Runner, own: ModelFile, outputs: np.ndarray) -> Output:
    if runner.output and own.output not in (None, runner.output):
        raise InputError(f"`model.output` is {own.output}, but the model in {own.file} gives {runner.output}.")
    return runner.output or settled_output(own.output, outputs)


def _check_outputs(outputs: np.ndarray, y: np.ndarray, classes: int, runner: Runner, own: ModelFile) -> None:
    if not np.isfinite(outputs).all():
        raise InputError(f"The model in {own.file} gives NaN or infinite values for some training rows.")
    check_labels(y, outputs, runner.output or own.output)
    if max(outputs.shape[1], 2) != classes:
        raise InputError(f"The model tells {max(outputs.shape[1], 2)} classes apart, but the study has {classes}.")
    are_probabilities = "probabilities" in (runner.output, own.output)
    if are_probabilities and outputs.shape[1] > 1 and not np.allclose(outputs.sum(1), 1, atol=0.02):
        raise InputError(
            "The model's probabilities do not add up to 1. If they are independent findings, pick one with "
            "`model.target`, which counts from 0."
        )
