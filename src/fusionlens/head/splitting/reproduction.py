"""Whether the features at a cut and the rest of the model give the model's own output."""

from collections.abc import Callable, Container

import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.faults import is_machine_fault
from fusionlens.head.splitting.arguments import Arguments
from fusionlens.head.splitting.cut import CutError
from fusionlens.head.splitting.whole import WholeModel

_CAUSES = "be random, keep a state, or let the rows of a batch affect each other"
_ADVICE = "A loader with `batch_size=1` has it run on one patient at a time."
_MORE_ROWS = 5
_MOST_INFLUENCE = 0.1  # of other rows on a row's output, as a share of the differences between rows


def check_reproduction(rest: nn.Module, features: Tensor, output: Tensor, precision: float, strictly: bool) -> None:
    """Refuse `features` (rows, columns) from which `rest` does not give `output` (rows, outputs).

    The rows are run in reverse order and with one more, so that a model in which they affect each other fails too.

    Args:
        precision: the relative rounding error of the coarsest numbers that the model works in.
        strictly: whether to run each row alone, and to allow only a hundredth of the differences between rows.
    """
    is_whole = isinstance(rest, WholeModel)
    batches = features.split(1) if strictly else [torch.cat([features[:1], features]).flip(0)]
    try:
        with torch.no_grad():
            replayed = torch.cat([rest(rows) for rows in batches])
    except Exception as error:  # an operation that was recorded with another batch's sizes may raise anything
        if is_whole or is_machine_fault(error):
            raise
        raise CutError(f"What follows the cut cannot be replayed ({type(error).__name__}: {error}).") from error
    if same_outputs(replayed if strictly else replayed[:-1].flip(0), output, precision, strictly):
        return
    if is_whole:
        raise InputError(
            f"The same rows in another batch do not reproduce the model's output. The model may {_CAUSES}. {_ADVICE}"
        )
    raise CutError(
        f"The head and the features do not reproduce the model's output. After the cut, the model may {_CAUSES}."
    )


def check_independence(predict: Callable[[Arguments], Tensor], batch: Arguments, kept: Container[str]) -> None:
    """Refuse a model in which a row's output depends much on the other rows, before the cut or after it.

    Args:
        kept: the tensors to leave as they are, as a batch's shapes depend on them.
    """
    half = len(batch) // 2
    if half < 2:
        return
    floats = {name: one for name, one in batch.tensors.items() if one.is_floating_point() and name not in kept}
    other_company = {name: torch.cat([one[: len(one) - half], one[:half]]) for name, one in floats.items()}
    before = predict(batch).double()
    after = predict(batch.with_tensors(other_company)).double()
    change = (after - before)[:half].square().mean().sqrt()
    if change > _MOST_INFLUENCE * before.std(0).mean() + 1e-5 * before.abs().max():
        raise InputError(
            "Other rows beside a patient do not reproduce the model's output for that patient. The model may "
            f"{_CAUSES}, as attention does if it takes the rows for a sequence. {_ADVICE}"
        )


def check_passengers(predict: Callable[[Arguments], Tensor], batch: Arguments, precision: float) -> None:
    """Refuse a model whose output depends on something in its batches that cannot be swapped as an input."""
    examples = batch.examples(more=_MORE_ROWS)
    others = examples.with_other_passengers()
    if others is None:
        return
    before = predict(examples)
    is_steady = same_outputs(predict(examples), before, precision, strictly=True)  # randomness has its own refusal
    if is_steady and not same_outputs(predict(others), before, precision, strictly=True):
        raise InputError(
            "The model's prediction depends on its labels, its patient ids, or a part of the batch that is not "
            "numbers, such as raw text. Tokenise text in the loader, or pass the model to `BlackBox`."
        )


def same_outputs(replayed: Tensor, original: Tensor, precision: float, strictly: bool) -> bool:
    """Whether two results differ by no more than rounding. `check_reproduction` describes the options."""
    if replayed.shape != original.shape:
        return False
    is_on_cpu = original.is_cpu  # a GPU rounds its products far more coarsely than their type says
    replayed, original = replayed.cpu().double(), original.cpu().double()
    tolerance = max(1e-3, 4 * precision)
    spread = max(float((outputs - outputs[0]).abs().max()) for outputs in (original, replayed))
    if strictly and spread and is_on_cpu:
        tolerance = min(tolerance, max(0.01 * spread, 200 * precision))
    return torch.allclose(replayed, original, rtol=tolerance, atol=tolerance)
