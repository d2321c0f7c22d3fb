"""A model as a user might have trained it, for the inputs of `tests.cohorts`."""

import torch
from torch import nn


class ScanNet(nn.Module):
    """Age and sex arrive as one tensor, and share a layer before they meet the scan."""

    def __init__(self, hidden, outputs=1):
        super().__init__()
        self.cnn = nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.clinical = nn.Linear(3, hidden)
        self.top = nn.Sequential(nn.Dropout(), nn.Linear(3 + hidden, outputs))

    def forward(self, image, tabular):
        return self.top(torch.cat([self.cnn(image), self.clinical(tabular).relu()], 1))


class CodeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.sex, self.top = nn.Embedding(2, 4), nn.Linear(6, 2)

    def forward(self, scan, age, sex):
        return self.top(torch.cat([self.sex(sex), age.unsqueeze(1), scan.mean((2, 3))], 1))


class FindingsNet(ScanNet):
    """Gives its features first, and then a probability for each of three independent findings."""

    def __init__(self, hidden):
        super().__init__(hidden, outputs=3)

    def forward(self, image, tabular):
        return self.cnn(image), super().forward(image, tabular).sigmoid()


class TwinNet(ScanNet):
    """Gives two outputs, of which nothing says which is the prediction."""

    def forward(self, image, tabular):
        return super().forward(image, tabular), super().forward(-image, tabular)


class FilmNet(nn.Module):
    """The table scales the scan's feature maps, so the two meet at more than 10,000 columns."""

    def __init__(self, branches=False):
        super().__init__()
        self.stem, self.film, self.top = nn.Conv2d(1, 40, 3, padding=1), nn.Linear(3, 40), nn.Linear(40, 1)
        self.branches = branches

    def forward(self, image, tabular):
        scales = self.film(tabular)
        maps = self.stem(image) * scales[:, :, None, None]
        if self.branches:  # in Python, on each row's values, so that no cut can be replayed
            maps = torch.stack([row.relu() if row.mean() > 0 else row.tanh() for row in maps])
        return self.top(maps.relu().mean((2, 3)))


class WardNet(nn.Module):
    """Three independent findings, of which the first reads `cough` and the last `heat`. It counts its rows."""

    rows_seen = 0

    def __init__(self):
        super().__init__()
        self.findings = nn.Linear(2, 3, bias=False)
        self.findings.weight.data = torch.tensor([[0, 2.5], [1, 1], [2.5, 0]])

    def forward(self, heat, cough):
        WardNet.rows_seen += len(heat)
        return self.findings(torch.cat([heat, cough], 1))
