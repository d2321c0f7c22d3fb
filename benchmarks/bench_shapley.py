"""Shapley values against Captum and shap, on the same head, as time to the same error."""

import warnings

import numpy as np
import shap
import timm
import torch
from captum.attr import ShapleyValueSampling
from torch import nn

import fusionlens as fl
from benchmarks.harness import Result, seconds, speedup
from benchmarks.heads import probability, trained_head

ROWS = 500
FEW_ROWS = 25  # shap loops over rows, so it is timed on these and scaled


def main():
    for columns in (40, 128):
        yield from by_column(columns)
    yield from_images()


def by_column(columns):
    head, z, _ = trained_head(columns)
    z, baseline = z[:ROWS], torch.tensor(head.moments.mean, dtype=torch.float32)[None]
    reference = fl.shapley(head, z[:100], by="column", tolerance=0.005, seed=1).values.to_numpy()

    def error(values):
        count = min(len(values), len(reference))
        return np.linalg.norm(values[:count] - reference[:count]) / np.linalg.norm(reference[:count])

    ours = seconds(lambda: fl.shapley(head, z, by="column"), 5)
    values = fl.shapley(head, z, by="column").values.to_numpy()
    yield Result(f"Error of Shapley values at {columns} columns", f"{error(values):.3f}", "0.05", error(values) <= 0.05)

    def matched(explain, budget, rows):
        """A pilot finds the budget for our error. What is left of the gap is closed by the law error² ~ 1 / time."""
        wanted = error(values[:rows])
        budget, found = int(budget * (error(explain(budget)) / wanted) ** 2) + 1, []
        taken = seconds(lambda: found.append(explain(budget)), 1)
        return taken * (error(found[0]) / wanted) ** 2 * ROWS / rows

    def captum(samples, batch):
        method = ShapleyValueSampling(probability(head))
        return method.attribute(z, baselines=baseline, n_samples=samples, perturbations_per_eval=batch).numpy()

    few, background = z[:FEW_ROWS].numpy(), baseline.numpy()
    kernel = shap.KernelExplainer(probability(head), background)
    permutation = shap.PermutationExplainer(probability(head), background, seed=0)
    permutation(few[:1], max_evals=4 * columns, silent=True)  # compiles
    batch = min((1, 4, 8, 20, 40), key=lambda size: seconds(lambda: captum(3, size)))
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        torch.manual_seed(0)
        peers = {
            "Captum": matched(lambda samples: captum(samples, batch), 20, ROWS),
            "shap's kernel explainer": matched(
                lambda count: kernel.shap_values(few, nsamples=count, l1_reg=False, silent=True), 2048, FEW_ROWS
            ),
            "shap's permutation explainer": matched(
                lambda count: permutation(few, max_evals=count, batch_size=4096, silent=True).values, 4096, FEW_ROWS
            ),
        }
    best = min(peers, key=peers.get)
    yield speedup(f"Shapley values, {columns} columns, {ROWS} rows", ours, peers[best], best, 10)
    others = ", ".join(f"{name} {taken / ours:.0f}x" for name, taken in peers.items() if name != best)
    yield Result(f"The other peers at {columns} columns", others)


class XrayModel(nn.Module):
    """The cardiomegaly study's architecture. Its weights are random, which does not change the time."""

    WIDTHS = (1, 2, 3, 4, 6)  # age, gender, insurance, marital status, ethnicity

    def __init__(self):
        super().__init__()
        self.image = timm.create_model("densenet121", num_classes=10, in_chans=1).to(memory_format=torch.channels_last)
        self.head = nn.Sequential(nn.Linear(26, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, xray, age, gender, insurance, marital, ethnicity):
        return self.head(torch.cat([self.image(xray), age, gender, insurance, marital, ethnicity], 1))


def from_images(rows=16):
    """Both are exact. Our time includes cutting the model and encoding the images."""
    model = XrayModel().eval()
    inputs = (torch.randn(rows, 1, 224, 224), *(torch.randn(rows, width) for width in XrayModel.WIDTHS))
    batches = [tuple(one[start : start + 4] for one in inputs) for start in range(0, rows, 4)]
    ours = seconds(lambda: fl.shapley(*fl.split_model(model, loader=batches)), 2)

    # Captum's exact method takes 6! orders. Its sampler's default of 25 is far quicker, and an oracle that visits each
    # of the 64 subsets once would be quicker still: that bound is what we compare with.
    masks = tuple(torch.full_like(one[:1], place, dtype=torch.long) for place, one in enumerate(inputs))
    with torch.no_grad():
        sampler = ShapleyValueSampling(lambda *given: model(*given).sigmoid()[:, 0])
        passes = 1 + 2 * len(inputs)
        one_pass = seconds(lambda: sampler.attribute(batches[0], feature_mask=masks, n_samples=2), 1) / passes
    peer = one_pass * 2 ** len(inputs) * len(batches)
    return speedup(
        f"Input Shapley values of the X-ray model, from {rows} images", ours, peer, "64 passes of Captum", 20
    )
