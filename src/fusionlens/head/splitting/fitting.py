"""Find an encoder that works on all of a model's training batches: a named cut, a found one, or the whole model."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain, combinations
from typing import Any

from torch import nn

from fusionlens.errors import InputError
from fusionlens.head.layout import Layout
from fusionlens.head.splitting.arguments import Arguments, Feeding, first_calls
from fusionlens.head.splitting.batches import Call
from fusionlens.head.splitting.cut import At, CutError
from fusionlens.head.splitting.encoder import Encoded, Encoder
from fusionlens.head.splitting.reproduction import check_independence
from fusionlens.head.splitting.separation import mixing, moved_inputs
from fusionlens.head.splitting.survey import Survey

_WIDEST_FOUND = 1 << 20  # columns of a cut that nobody named; past that, the inputs themselves take less room
_WITHIN_AN_ARGUMENT = "To name the columns of an argument itself, write `inputs={'table': {'age': 1, 'sex': 2}}`."

log = logging.getLogger(__name__)


def fit_encoder(
    model: nn.Module,
    at: At,
    calls: Callable[[], Iterable[Call]],
    *,
    whole: bool = False,
    widths: Mapping[str, int] | None = None,
    **options: Any,
) -> tuple[Encoder, Encoded]:
    """An encoder for `model`, and what it made of the training rows.

    If `at` names no submodule and no cut is found, the encoder runs the whole model.

    Args:
        calls: gives the batches. It is called again only if a cut fails after the first batch.
        whole: whether to look for no cut.
        widths: each input's columns at the cut, if the inputs are not the model's arguments.
        options: the `select`, `target`, `feeding` and `ending` of `Encoder`.

    Raises:
        InputError: if the cut that `at` names does not work, with the cuts that would; or if nothing does.
    """
    batches = iter(calls())
    peeked = first_calls(batches)
    feeding = options.get("feeding") or Feeding()
    first = Arguments.first_of(model, peeked, feeding)
    is_named = at is not None and not (isinstance(at, Mapping) and all(place is None for place in at.values()))
    if widths and at is None and len(feeding.inputs(list(first.tensors))) == 1:
        at = model  # the widths can only be those of its one argument
    unread: Iterable[Call] | None = chain(peeked, batches)
    latest = peeked[0]

    def noted(call: Call) -> Call:
        nonlocal latest
        latest = call
        return call

    if not whole:
        try:
            encoder = Encoder(model, at, first, **options)
            _check(encoder, first, widths, is_named)
            unread = None
            return encoder, encoder.encode(map(noted, chain(peeked, batches)))
        except CutError as error:
            if is_named:
                raise CutError(f"{error} {_advice(model, first, latest, options)}") from error.__cause__
            log.info("The model is run whole, as no cut was found. %s", error)
    encoder = Encoder(model, at, first, whole=True, **options)
    _check(encoder, first, widths, is_named)
    return encoder, encoder.encode(unread or calls())


def _check(encoder: Encoder, batch: Arguments, widths: Mapping[str, int] | None, is_named: bool) -> None:
    """Refuse an encoder whose inputs are not apart, or a model in which rows affect each other."""
    if encoder.may_mix_rows:
        predict = partial(Arguments.predict, model=encoder.model, read=encoder.read)
        check_independence(predict, batch, encoder.feeding.companions)
    if widths:
        if fault := _fault_of_widths(encoder, batch, widths):
            raise (CutError if is_named else InputError)(f"{fault} {_WITHIN_AN_ARGUMENT}")
        encoder.name_columns(widths)
    elif not encoder.whole:
        _check_branches(encoder, batch)
    own_width = sum(tensor[0].numel() for tensor in batch.tensors.values())
    if not is_named and encoder.width > max(_WIDEST_FOUND, own_width) and not encoder.whole:
        raise CutError(f"The inputs meet at {encoder.width:,} columns, which are more than they have themselves.")


def _fault_of_widths(encoder: Encoder, batch: Arguments, widths: Mapping[str, int]) -> str:
    layout = Layout.of(widths, wide=True)
    if layout.width != encoder.width:
        found = f": {encoder.widths}" if encoder.widths else ""
        return f"The inputs' widths add up to {layout.width}, but the cut has {encoder.width} columns{found}."
    cause = mixing(encoder.features, batch, encoder.inputs, layout)
    return cause and f"The widths in `inputs` do not keep the inputs apart at the cut: {cause}."


def _check_branches(encoder: Encoder, batch: Arguments) -> None:
    if not encoder.widths:
        raise CutError("The columns at the cut do not fall into one run for each input: they are mixed already.")
    for (name, sources), (other, other_sources) in combinations(encoder.sources.items(), 2):
        if sources & other_sources and len(sources | other_sources) > 1:
            shared = min(sources & other_sources)
            raise CutError(f"The branches of {name!r} and {other!r} both depend on {shared!r}: they are mixed already.")
    layout = Layout.of(encoder.widths, wide=True)
    for name in sorted(encoder.inspected):  # values that left PyTorch may come back anywhere
        for other in moved_inputs(encoder.features, batch, encoder.inputs[name], layout):
            if name not in encoder.sources[other]:
                raise CutError(f"The model reads {name!r} in Python, and that changes the branch of {other!r}.")


def _advice(model: nn.Module, first: Arguments, latest: Call, options: dict[str, Any]) -> str:
    """A sentence on the cuts that work. A survey sees only where the inputs go, so each is tried on two batches."""
    uncut = Encoder(model, None, first, whole=True, **options)  # refuses a model for which nothing works
    places: list[At] = []
    if uncut.can_be_watched(first):
        places = Survey.of(model, first.examples(), uncut.feeding, uncut.read).places

    def works(at: At) -> bool:
        try:
            encoder = Encoder(model, at, first, **options)
            _check(encoder, first, None, is_named=True)
            encoder(latest)
        except CutError:
            return False
        return True

    otherwise = "name no cut: one is then found, or else the model is run whole."
    working = ", ".join(repr(place) for place in places if works(place))
    return f"These cuts would work: {working}. Or {otherwise}" if working else f"Instead, {otherwise}"
