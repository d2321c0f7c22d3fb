"""Tell a model file's format from its content, and load it. A pickle is never opened."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fusionlens.errors import InputError
from fusionlens.head.faults import is_machine_fault
from fusionlens.models.files.boosted import LightGBMRunner, XGBoostRunner
from fusionlens.models.files.onnx_runner import OnnxRunner
from fusionlens.models.files.runner import Runner
from fusionlens.models.files.scikit import ScikitRunner
from fusionlens.study.own_model import ModelFile

FORMATS: dict[str, type[Runner]] = {
    "xgboost": XGBoostRunner,
    "lightgbm": LightGBMRunner,
    "onnx": OnnxRunner,
    "skops": ScikitRunner,
}
MAX_BYTES = 2**31 - 1  # the most that ONNX keeps in one piece

_EXTRAS = {"skops": "skops", "xgboost": "xgboost", "lightgbm": "lightgbm", "onnx": "onnx", "onnxruntime": "onnx"}
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".sav", ".dill")
_HOW_TO_SAVE = (
    'for scikit-learn, skops.io.dump(model, "model.skops"); for XGBoost, model.save_model("model.json"); '
    'for LightGBM, model.booster_.save_model("model.txt"); and any other model as ONNX'
)
_MOST_QUOTED = 300  # characters of a library's own error


def format_of(file: Path) -> str:
    """The key in `FORMATS` of a model file.

    Raises:
        InputError: if the file cannot be read, is a pickle, or is of no known format.
    """
    try:
        with file.open("rb") as stream:
            start = stream.read(64)
    except OSError as error:
        raise InputError(f"`model.file` names {file}, which cannot be read: {error.strerror}.") from error
    for name, runner in FORMATS.items():
        if runner.recognises(start, file):
            return name
    if zipfile.is_zipfile(file) and file.suffix in (".pt", ".pth", ".ckpt"):
        raise InputError(f"{file} is a PyTorch file. Name it as `model.weights`, with the code as `model.factory`.")
    if start.startswith(b"\x80") or set(file.suffixes) & set(_PICKLE_SUFFIXES):
        raise InputError(
            f"{file} is a pickle, which is not loaded as it can run any code. "
            f"Where you trust it, load it yourself and save it again: {_HOW_TO_SAVE}."
        )
    raise InputError(f"{file} is no model file that FusionLens reads. Save the model this way: {_HOW_TO_SAVE}.")


def parts_of(settings: ModelFile) -> list[Path]:
    """The files that hold the model. What is wrong with them is told when they are read."""
    with suppress(InputError):
        runner = FORMATS[format_of(settings.file)]
        with explained(settings.file, f"cannot be read as {runner.title}"):
            return runner.parts(settings.file)
    return [settings.file]


def read_content(file: Path, format_name: str) -> bytes:
    """The whole model, with any weights that lie in files beside `file`."""
    runner = FORMATS[format_name]
    with explained(file, f"cannot be read as {runner.title}"):
        parts = runner.parts(file)
        if lacking := [part for part in parts if not part.is_file()]:
            raise InputError(f"{file} keeps its weights in {lacking[0]}, which does not exist.")
        if sum(part.stat().st_size for part in parts) > MAX_BYTES:
            raise InputError(f"The model in {file} is larger than the limit of 2 GB.")
        return runner.read(file)


def load_runner(format_name: str, content: bytes, settings: ModelFile) -> Runner:
    """The model that `read_content` gave."""
    runner = FORMATS[format_name]
    with explained(settings.file, f"cannot be loaded as {runner.title}"):
        return runner(content, settings)


@contextmanager
def explained(file: Path, failure: str) -> Iterator[None]:
    """Turn a library's error into one that names `file` and its `failure`. It is quoted, so run no patient's row."""
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        library = (error.name or "").partition(".")[0]
        if library not in _EXTRAS:
            raise InputError(f"{file} needs code that cannot be imported: {error}.") from error
        raise InputError(
            f"{file} needs {library}, which is not installed. Install FusionLens with its `{_EXTRAS[library]}` extra."
        ) from error
    except Exception as error:  # each library has errors of its own
        if is_machine_fault(error):
            raise
        cause = " ".join(str(error).partition("Stack trace")[0].split())[:_MOST_QUOTED]
        raise InputError(f"{file} {failure}. {type(error).__name__}: {cause}") from error
