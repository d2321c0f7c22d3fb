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
