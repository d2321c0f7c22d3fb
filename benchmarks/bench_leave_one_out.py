"""Does influence predict what really happens when a training row is left out and the model is trained again?"""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from benchmarks.harness import Result
from fusionlens.influence import Influence

ROWS, NEW, COLUMNS, PENALTY = 500, 100, 10, 0.01


def fitted(start, x, y):
    """The nearest minimum of the penalised loss. The sum is always over `ROWS`, so the penalty keeps its weight."""
    module = copy.deepcopy(start)
    optimiser = torch.optim.LBFGS(
        module.parameters(),
        max_iter=2000,
        tolerance_grad=1e-8,
        tolerance_change=0,
        history_size=20,
        line_search_fn="strong_wolfe",
    )

    def loss():
        optimiser.zero_grad()
        size = sum(parameter.square().sum() for parameter in module.parameters())
        total = cross_entropy(module(x), y, reduction="sum") / ROWS + PENALTY / 2 * size
        total.backward()
        return total

    optimiser.step(loss)
    return module


def correlation(start, x, y, left_out):
    """Pearson's r over all pairs of a new row and one of the first `left_out` training rows."""
    module = fitted(start.double(), x[:ROWS], y[:ROWS])

    def losses(model):
        return cross_entropy(model(x[ROWS:]), y[ROWS:], reduction="none").detach().numpy()

    others = [np.delete(np.arange(ROWS), row) for row in range(left_out)]
    real = np.hstack([losses(fitted(module, x[rows], y[rows])) - losses(module) for rows in others])
    predicted = Influence(module, x[:ROWS], y[:ROWS], damping=PENALTY).scores(x[ROWS:], y[ROWS:])[:, :left_out]
    return np.corrcoef(real.ravel(), predicted.ravel())[0, 1]


def main():
    torch.manual_seed(0)
    x = torch.randn(ROWS + NEW, COLUMNS, dtype=torch.float64)
    y = torch.bernoulli((x[:, :5].sum(1) / 2 + 2 * x[:, 5].abs() - 1.6).sigmoid())[:, None]
    r = correlation(nn.Linear(COLUMNS, 1), x, y, ROWS)
    yield Result(
        "Influence against leave-one-out retraining, L2 logistic regression", f"r = {r:.4f}", "0.99", r >= 0.99
    )
    for name, activation in (("tanh", nn.Tanh), ("ReLU", nn.ReLU)):
        r = correlation(nn.Sequential(nn.Linear(COLUMNS, 8), activation(), nn.Linear(8, 1)), x, y, 100)
        yield Result(f"The same for an MLP with 8 {name} units", f"r = {r:.3f}")
