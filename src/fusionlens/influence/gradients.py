"""Each row's gradient with respect to a module's parameters.

The loss of a row is softplus(margin), where the margin is the log-odds against its label. Its gradient is kept in two
parts, the margin's gradient and the weight sigmoid(margin), so that a confident row keeps its direction when its loss
rounds to zero.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fusionlens.errors import InputError
from fusionlens.head.modes import evaluation_mode
from fusionlens.head.network import HeadFunction, as_logits, check_output, log_of_probabilities
from fusionlens.head.rows import as_array
from fusionlens.influence.parameters import LastLayers, choose_parameters

CHUNK_VALUES = 2**21


@dataclass(frozen=True)
class Batch:
    """A model's arguments, by position or by name. Each has one entry a row."""

    arguments: dict[Any, Tensor]

    def __len__(self) -> int:
        return len(next(iter(self.arguments.values())))

    def __getitem__(self, rows: Any) -> "Batch":
        return Batch({key: values[rows] for key, values in self.arguments.items()})


class AsModule(nn.Module):
    """A head that is a function around PyTorch modules, with their parameters as its own."""

    def __init__(self, network: HeadFunction) -> None:
        super().__init__()
        self.function, self.parts = network.function, nn.ModuleList(network.modules)

    def forward(self, rows: Tensor) -> Any:
        return self.function(rows)


def margins(logits: Tensor, y: Tensor) -> Tensor:
    """The log-odds against each row's label."""
    if logits.shape[1] == 1:
        return logits[:, 0] * (1 - 2 * y)
    return logits.scatter(1, y[:, None], -torch.inf).logsumexp(1) - logits.gather(1, y[:, None])[:, 0]


class Gradients:
    """A module at the weights that it has now. Training it further, or its mode, changes nothing here."""

    def __init__(self, module: Any, output: str, x: Any, last_layers: LastLayers) -> None:
        check_output(output)
        parameters = dict(module.named_parameters()) if isinstance(module, nn.Module) else {}
        if not parameters:
            raise InputError("Influence needs a PyTorch module: a plain function has no parameters to follow.")
        first = next(iter(parameters.values()))
        self.module, self.output = module, output
        self.device, self.dtype = first.device, torch.promote_types(first.dtype, torch.float32)
        self.state = {name: self._own(values) for name, values in (*parameters.items(), *module.named_buffers())}
        self.train = self.batch(x)
        # Frozen parameters did not learn from the rows, unless all are frozen: then the model is merely in use.
        learned = [name for name, values in parameters.items() if values.requires_grad] or list(parameters)
        with torch.enable_grad():
            leaves = {name: self.state[name].detach().requires_grad_() for name in learned}
            logits = self._logits(leaves, self.train[:8].arguments)
        self.names = choose_parameters(logits, leaves, last_layers)
        self.classes = max(2, logits.shape[1])
        self.size = sum(self.state[name].numel() for name in self.names)
        widest = self.size + 8 * sum(values[0].numel() for values in self.train.arguments.values())
        # A chunk that fits the cache is quickest, but products with the curvature need a few hundred rows to pay.
        self.chunk = max(8, CHUNK_VALUES // widest, min(512, 4 * CHUNK_VALUES // widest))

    def batch(self, x: Any) -> Batch:
        """One array, a tuple of positional arguments or a mapping of named ones. Integers stay integers."""
        given = x if isinstance(x, Mapping) else dict(enumerate(x if isinstance(x, tuple) else (x,)))
        arguments = {key: self._own(_as_tensor(values)) for key, values in given.items()}
        lengths = {len(values) if values.ndim else 0 for values in arguments.values()}
        if len(lengths) != 1 or 0 in lengths:
            raise InputError(f"Every input needs the same number of rows, and at least one; found {sorted(lengths)}.")
        if not all(values.isfinite().all() for values in arguments.values()):
            raise InputError("The features hold NaN or infinite values.")
        return Batch(arguments)

    def spans(self, count: int) -> list[slice]:
        return [slice(start, start + self.chunk) for start in range(0, count, self.chunk)]

    def logits(self, x: Batch) -> Tensor:
        with torch.no_grad():
            return _finite(torch.cat([self._logits({}, x[span].arguments) for span in self.spans(len(x))]))

    def of_margins(self, x: Batch, y: Tensor) -> Tensor:
        """The gradient of each row's margin: (rows, parameters)."""
        (gradients,) = self._of(x, lambda logits: margins(logits, y)[None])
        return gradients

    def curvature_factors(self, x: Batch) -> Iterator[Tensor]:
        """For three or more classes, a block F a class, such that the F'F add up to the rows' Gauss-Newton matrix."""
        return self._of(x, lambda logits: (logits.log_softmax(1) * logits.detach().softmax(1).sqrt()).T)

    def of_inputs(self, x: Batch, y: Tensor, direction: Tensor) -> dict[Any, Tensor]:
        """For each real-valued input, the gradient of direction' g, where g is a row's gradient of its loss."""
        with torch.enable_grad():
            real = {key: v.detach().requires_grad_() for key, v in x.arguments.items() if v.is_floating_point()}
            leaves = {name: self.state[name].detach().requires_grad_() for name in self.names}
            loss = nn.functional.softplus(margins(self._logits(leaves, x.arguments | real), y)).sum()
            parts = torch.autograd.grad(loss, list(leaves.values()), create_graph=True, materialize_grads=True)
            along = torch.cat([part.flatten() for part in parts]) @ direction.to(self.dtype)
            slopes = torch.autograd.grad(along, list(real.values()), materialize_grads=True) if real else ()
        return dict(zip(real, slopes, strict=True))

    def _of(self, x: Batch, quantities: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        """Each row gets its own view of the parameters, so one backward pass gives every row's gradient."""
        with torch.enable_grad():
            views = {n: self.state[n].expand(len(x), *self.state[n].shape).requires_grad_() for n in self.names}
            totals = quantities(self._logits_by_row(views, x)).sum(1).unbind()
        for total in totals:
            parts = torch.autograd.grad(total, list(views.values()), retain_graph=True, materialize_grads=True)
            yield _finite(torch.cat([part.reshape(len(x), -1) for part in parts], 1))

    def _logits_by_row(self, views: dict[str, Tensor], x: Batch) -> Tensor:
        def one(parameters: dict[str, Tensor], row: dict[Any, Tensor]) -> Tensor:
            return self._call(parameters, {key: values[None] for key, values in row.items()}).reshape(-1)

        with evaluation_mode([self.module]):
            try:
                out = torch.vmap(one)(views, x.arguments)
            except RuntimeError:  # recurrent layers and branches on the data cannot be vectorised
                rows = zip(*(view.unbind() for view in views.values()), strict=True)
                out = torch.stack([one(dict(zip(views, p, strict=True)), x[i].arguments) for i, p in enumerate(rows)])
        return self._as_logits(out, len(x))

    def _logits(self, parameters: dict[str, Tensor], arguments: dict[Any, Tensor]) -> Tensor:
        with evaluation_mode([self.module]):
            try:
                out = self._call(parameters, arguments)
            except (RuntimeError, TypeError) as error:
                raise InputError(f"The model does not accept these features: {error}") from error
        return self._as_logits(out, len(Batch(arguments)))

    def _as_logits(self, out: Any, count: int) -> Tensor:
        if not isinstance(out, Tensor) or out.ndim > 2 or (out.shape[:1] != (count,) and count > 1):
            raise InputError("The model must return one tensor, of shape (rows,) or (rows, classes).")
        out = out.reshape(count, -1)
        return as_logits(out if self.output == "logits" else log_of_probabilities(out))

    def _call(self, parameters: dict[str, Tensor], arguments: dict[Any, Tensor]) -> Tensor:
        positional = tuple(values for key, values in arguments.items() if isinstance(key, int))
        named = {key: values for key, values in arguments.items() if isinstance(key, str)}
        return functional_call(self.module, self.state | parameters, positional, named)

    def _own(self, values: Tensor) -> Tensor:
        return values.detach().to(self.device, self.dtype if values.is_floating_point() else values.dtype, copy=True)


def _as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    array = as_array(values)
    if array.dtype.kind not in "biuf":
        raise InputError("The features must all be numbers.")
    return torch.from_numpy(array.copy())


def _finite(values: Tensor) -> Tensor:
    if not values.sum().isfinite():
        raise InputError("The model gives NaN or infinite outputs or gradients on these rows.")
    return values
