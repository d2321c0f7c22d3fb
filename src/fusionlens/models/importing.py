"""Build a user's model from its code and its weights."""

import ast
import importlib
import importlib.util
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.faults import is_machine_fault
from fusionlens.models.devices import seeded
from fusionlens.storage.fingerprints import fingerprint
from fusionlens.storage.records import Weights
from fusionlens.study.own_model import PyTorchModel


def module_files(settings: PyTorchModel) -> list[Path]:
    """The weights and the code that a module is built from."""
    return [settings.weights, *_code_files(settings)]


def read_checkpoint(file: Path) -> tuple[Weights, dict[str, Any]]:
    """The weights, and the hyperparameters of a Lightning checkpoint. No code in the file is ever run."""
    if not file.is_file():
        raise InputError(f"`model.weights` names {file}, which does not exist.")
    try:
        saved = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
    except PermissionError as error:
        raise InputError(f"There is no permission to read {file}, which `model.weights` names.") from error
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, KeyError, OSError) as error:
        if is_machine_fault(error):
            raise
        raise InputError(
            f"{file} is damaged, or holds Python objects, which are not loaded as they can run code. "
            "Save the weights alone: torch.save(model.state_dict(), path)."
        ) from error
    if isinstance(saved, Mapping):
        state = next((saved[key] for key in ("state_dict", "model_state_dict", "model") if key in saved), saved)
        if isinstance(state, Mapping) and state and all(isinstance(value, Tensor) for value in state.values()):
            return Weights(state), dict(saved.get("hyper_parameters", {}))
    raise InputError(f"{file} holds no state dict.")


def build(settings: PyTorchModel, weights: Weights) -> nn.Module:
    """The model, in evaluation mode, with every one of its weights loaded."""
    factory = find_factory(settings)
    try:
        with seeded(0):
            model = factory(**settings.arguments)
    except Exception as error:  # the user's code
        if is_machine_fault(error):
            raise
        raise InputError(f"{settings.factory} failed with `model.arguments`: {error!r}") from error
    if not isinstance(model, nn.Module):
        raise InputError(f"{settings.factory} gave a {type(model).__name__}, not a PyTorch module.")
    try:
        model.load_state_dict(_unwrapped(weights, list(model.state_dict())))
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"The weights do not fit {settings.factory}. {cause}") from error
    return model.eval().requires_grad_(False)


def find_factory(settings: PyTorchModel) -> Any:
    """The class or function that `settings.factory` names."""
    module, _, name = settings.factory.rpartition(":")
    try:
        code = _run_file(settings.code_file) if settings.code_file else importlib.import_module(module)
        return attrgetter(name)(code)
    except Exception as error:  # the user's code
        if is_machine_fault(error):
            raise
        raise InputError(f"`model.factory` {settings.factory} cannot be imported: {error}") from error


def _run_file(file: Path) -> Any:
    name = f"_own_model_{fingerprint(file.resolve(), file.read_bytes())}"
    if name not in sys.modules and (spec := importlib.util.spec_from_file_location(name, file)) and spec.loader:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        if (folder := str(file.resolve().parent)) not in sys.path:
            sys.path.append(folder)  # it may import its neighbours
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _code_files(settings: PyTorchModel) -> list[Path]:
    """The factory's file, and the user's code that it imports from beside it. Installed packages change as a whole."""
    file, depth = settings.code_file, 0
    if file is None:
        find_factory(settings)
        module = sys.modules[settings.factory.rpartition(":")[0]]
        if not getattr(module, "__file__", None):
            return []
        file, depth = Path(str(module.__file__)), module.__name__.count(".") + hasattr(module, "__path__")
    if {"site-packages", "dist-packages"} & set(file.parts):
        return [file]
    root = file.parents[depth]
    sources = list(dict.fromkeys([file, *(_sources(root, file.parts[-depth - 1]) if depth else ())]))
    for source in sources:  # which grows on the way
        for name in _imported(source):
            sources += [other for other in _sources(root, name) if other not in sources]
    return sources


def _sources(root: Path, name: str) -> list[Path]:
    """The files of the module or package `name`, if it lies in `root`."""
    return sorted([*root.glob(f"{name}.py"), *root.glob(f"{name}/**/*.py")])


def _imported(source: Path) -> Iterator[str]:
    """The top-level names that a file imports. One that cannot be parsed is refused when it is run."""
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _unwrapped(weights: Weights, wanted: list[str]) -> Mapping[str, Tensor]:
    """Drop the prefix that Lightning, DataParallel or torch.compile put before every name, if only one fits."""
    if not wanted or set(wanted) <= set(weights):
        return weights
    prefixes = [key.removesuffix(wanted[0]) for key in weights if key.endswith(f".{wanted[0]}")]
    fitting = [prefix for prefix in prefixes if all(prefix + key in weights for key in wanted)]
    if len(fitting) != 1:
        return weights
    return {key.removeprefix(fitting[0]): value for key, value in weights.items() if key.startswith(fitting[0])}
