"""Influence: speed against Captum, and the memory of top-k queries."""

import tempfile
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from captum.influence import NaiveInfluenceFunction
from torch import nn
from torch.utils.data import TensorDataset

from benchmarks.harness import Result, cost, seconds, speedup
from fusionlens.influence import Influence


def problem(train, new, sizes=(20, 24, 20)):
    """A briefly trained MLP, of 1,025 parameters by default."""
    torch.manual_seed(0)
    x = torch.randn(train + new, sizes[0])
    y = (x[:, 0] * x[:, 1] + x[:, 2] + torch.randn(len(x)) > 0).float()[:, None]
    layers = [layer for a, b in pairwise(sizes) for layer in (nn.Linear(a, b), nn.ReLU())]
    module = nn.Sequential(*layers, nn.Linear(sizes[-1], 1))
    optimiser = torch.optim.Adam(module.parameters(), 0.01, weight_decay=1e-3)
    for rows in torch.randint(train, (200, 256)):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(module(x[rows]), y[rows]).backward()
        optimiser.step()
    return module.eval(), x[:train], y[:train], x[train:], y[train:]


def captum_scores(module, x_train, y_train, x, y, checkpoint, batch_size):
    """Captum at its best: gradients by its per-batch hooks, and each side embedded once, in large batches."""
    fitted = NaiveInfluenceFunction(
        module,
        TensorDataset(x_train, y_train),
        checkpoint,
        loss_fn=nn.BCEWithLogitsLoss(reduction="sum"),
        batch_size=batch_size,
        sample_wise_grads_per_batch=True,
        projection_dim=None,
        hessian_reg=0.01 * len(x_train),
    )
    return fitted.influence((x, y))


def top_k(train, new, sizes):
    module, x_train, y_train, x, _ = problem(train, new, sizes)
    return lambda: Influence(module, x_train, y_train).anchors(x, k=5)


def main():
    data = module, x_train, y_train, x, y = problem(5000, 1000)
    ours = seconds(lambda: Influence(module, x_train, y_train).scores(x, y), 5)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        torch.save(module.state_dict(), checkpoint := str(Path(folder) / "weights.pt"))
        peer = np.min([seconds(partial(captum_scores, *data, checkpoint, size), 2) for size in (2500, 5000)])
    yield speedup("All-pairs influence, 5,000 by 1,000 rows, 1,025 parameters", ours, peer, "Captum", 10)

    taken, memory = cost(top_k, 50_000, 10_000, (20, 24, 20))
    what = "Top-5 relative influence, 50,000 by 10,000 rows, 1,025 parameters"
    yield Result(what, f"{memory:.2f} GB, {taken:.1f} s", "under 2 GB", memory < 2)
    taken, memory = cost(top_k, 6000, 100, (44, 64, 32))
    yield Result("Fit and anchors for a head of 4,993 parameters, 6,000 by 100 rows", f"{memory:.2f} GB, {taken:.1f} s")
