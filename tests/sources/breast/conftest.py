import struct

import numpy as np
import pytest
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLosslessSV1


@pytest.fixture
def jpeg_lossless():
    """Compress a data set in place. No library here writes this format, so this follows ITU-T T.81, annex H."""

    def compress(dataset):
        values = dataset.pixel_array.astype(int)
        predicted = np.column_stack([np.r_[2**15, values[:-1, 0]], values[:, :-1]])
        bits = ""
        for difference in (values - predicted).ravel().tolist():
            size = abs(difference).bit_length()
            bits += f"{size:05b}" + (f"{(difference - (difference < 0)) % 2**size:0{size}b}" if 0 < size < 16 else "")
        bits += "1" * (-len(bits) % 8)
        frame = struct.pack(">HHBHHBBBB", 0xFFC3, 11, 16, *values.shape, 1, 1, 0x11, 0)
        codes = struct.pack(">HHB", 0xFFC4, 36, 0) + bytes([0] * 4 + [17] + [0] * 11) + bytes(range(17))
        scan = struct.pack(">HHBBBBBB", 0xFFDA, 8, 1, 1, 0, 1, 0, 0)
        body = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
        dataset.PixelData = encapsulate([b"\xff\xd8" + frame + codes + scan + body + b"\xff\xd9"])
        dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = "OB", JPEGLosslessSV1

    return compress
