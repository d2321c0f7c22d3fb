"""A toy kind of input in files: a trace of numbers, such as one lead of an ECG, in a text file."""

from typing import ClassVar, Literal

import numpy as np
from torch import nn

from fusionlens.errors import InputError
from fusionlens.inputs import FileKind


class TraceInput(FileKind):
    kind: Literal["trace"]
    samples: int = 20

    shape_settings: ClassVar = frozenset({"samples"})
    noun: ClassVar = "trace"
    suffixes: ClassVar = (".txt",)

    @property
    def shape(self):
        return (self.samples,)

    def decode(self, file, stored_type):
        values = np.array(file.read_text().split(), stored_type)
        if values.shape != self.shape:
            raise InputError(f"it does not hold {self.samples} samples")
        return values

    def save_request(self, name, cell, file):
        if not isinstance(cell, list):
            return None
        np.savetxt(file, cell)
        return file

    def build_encoder(self, *, pretrained):
        encoder = nn.Linear(self.samples, 4)
        encoder.features = 4
        return encoder
