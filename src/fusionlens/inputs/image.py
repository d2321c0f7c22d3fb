"""`kind: image`: a picture in a file, made a square and run through an encoder."""

from __future__ import annotations

import binascii
from base64 import b64decode
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from fusionlens.errors import InputError
from fusionlens.inputs.expectation import Expectation
from fusionlens.inputs.imaging.architecture import Architecture, encoder_folder, is_described_elsewhere
from fusionlens.inputs.imaging.decoding import IMAGE_SUFFIXES, JPEG_SUFFIXES, Fit, read_image
from fusionlens.inputs.imaging.depth import Depth
from fusionlens.inputs.imaging.grey_scale import GreyScale
from fusionlens.inputs.imaging.outlines import PictureNorm, plain_views
from fusionlens.inputs.imaging.survey import survey_depth
from fusionlens.inputs.imaging.windows import WindowSetting
from fusionlens.inputs.kind import FileKind
from fusionlens.inputs.norms import Norm

if TYPE_CHECKING:
    import torch

DEFAULT_BACKBONE = "densenet121.tv_in1k"
SMALLEST_FOR_BACKBONE = 64  # pixels; a backbone halves an image five times, and leaves too little of a smaller one
_DIMMEST_IN_FORMAT_1 = 3840  # which took every picture that fits 12 bits for one of 12


class ImageInput(FileKind):
    kind: Literal["image"]
    size: int = Field(224, ge=8, le=1024)
    channels: Literal[1, 3] = 1
    fit: Fit = "pad"
    window: WindowSetting = "auto"
    bits: int | None = Field(None, ge=8, le=16)  # the least depth of files that state none
    encoder: str = "small_cnn"  # or a timm backbone, or "torchxrayvision:<weights>"
    encoder_options: dict[str, Any] = Field(default_factory=dict)  # for timm's `create_model`
    # Training fills in these two.
    dimmest: NonNegativeFloat | None = None  # as in `Depth`
    architecture: Architecture | None = None

    shape_settings: ClassVar[frozenset[str]] = frozenset({"size", "channels", "fit", "window", "bits", "dimmest"})
    norm_type: ClassVar[type[Norm]] = PictureNorm
    noun: ClassVar[str] = "image"
    suffixes: ClassVar[tuple[str, ...]] = IMAGE_SUFFIXES

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, self.size, self.size

    @property
    def grey_scale(self) -> GreyScale:
        return GreyScale(self.window, Depth(self.bits, self.dimmest or 0))

    @staticmethod
    def from_format_1(settings: dict[str, Any]) -> dict[str, Any]:
        """Format 1 cropped, and used no DICOM file's window."""
        return settings | {"fit": "crop", "window": "range", "dimmest": _DIMMEST_IN_FORMAT_1}

    def for_own_model(self) -> ImageInput:
        """Most models from elsewhere were trained on central squares."""
        return self if "fit" in self.model_fields_set else self.model_copy(update={"fit": "crop"})

    def settled(self, name: str, rows: pd.DataFrame, work: Path | None = None) -> ImageInput:
        """The input with the depth that its files show, and the architecture of an encoder from a hub or folder."""
        changes: dict[str, Any] = {}
        if self.architecture is None and is_described_elsewhere(self.encoder):
            changes["architecture"] = Architecture.of(self.encoder)
        if self.dimmest is None:
            files = [cell for cell in rows[name].unique() if isinstance(cell, str)]
            depth = survey_depth(name, files, self.window, work)
            changes |= {"bits": self.bits or depth.least, "dimmest": 0 if self.bits else depth.dimmest}
        return self.model_copy(update=changes)

    def with_default_encoder(self) -> ImageInput:
        """The input with a frozen, pretrained backbone, unless it is tiny or its settings ask for something else."""
        asks_for_training = not self.pretrained or ("frozen" in self.model_fields_set and not self.frozen)
        if "encoder" in self.model_fields_set or asks_for_training or self.size < SMALLEST_FOR_BACKBONE:
            return self
        settings: dict[str, Any] = dict(self) | {"encoder": DEFAULT_BACKBONE, "frozen": True}
        return type(self).model_construct(set(self.model_fields_set), **settings)

    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        """What `with_default_encoder` chose is stored, but counts as a default: the study itself has not changed."""
        settings = dump(self)
        if info.exclude_defaults:
            return {key: value for key, value in settings.items() if key in self.model_fields_set}
        return settings

    def stored_type(self, paths: list[str]) -> type[np.generic]:
        """Pixels use the full range of their type. Only JPEG is sure to have no more than 8 bits."""
        return np.uint8 if all(path.lower().endswith(JPEG_SUFFIXES) for path in paths) else np.uint16

    def decode(self, file: Path, stored_type: type[np.generic]) -> np.ndarray:
        pixels = read_image(file, self.size, self.channels, fit=self.fit, scale=self.grey_scale)
        if pixels.dtype == stored_type:
            return pixels
        if stored_type is np.uint16:
            return pixels * np.uint16(257)
        return np.rint(pixels / 257).astype(np.uint8)

    def originals(self, files: list[str], arrays: np.ndarray) -> np.ndarray:
        """Candidates are compared from their files, as a small `size` leaves too little detail."""
        from fusionlens.inputs.imaging import likeness

        def in_detail(position: int) -> np.ndarray:
            pixels = read_image(Path(files[position]), likeness.DETAIL_SIDE, fit="stretch", scale=self.grey_scale)
            return pixels[0] / np.iinfo(pixels.dtype).max

        return likeness.originals(arrays, in_detail)

    def save_request(self, name: str, cell: Any, file: Path) -> Path | None:
        if isinstance(cell, Path):  # which only a caller in this process can pass
            return cell
        if isinstance(cell, list | np.ndarray):
            file = file.with_suffix(".npy")
            np.save(file, _pixels(cell, name), allow_pickle=False)
            return file
        if pd.isna(cell) is True:
            return None
        content = _content(cell, name)
        file.write_bytes(content)
        return file if content else None

    def build_encoder(self, *, pretrained: bool) -> torch.nn.Module:
        from fusionlens.inputs.imaging.backbones import build_backbone

        return build_backbone(self, pretrained=pretrained)

    def encoder_files(self) -> list[Path]:
        folder = encoder_folder(self.encoder)
        return sorted(folder.glob("[!.]*")) if folder else []

    def check_encoder(self, name: str) -> None:
        from fusionlens.inputs.imaging.backbones import check_backbone

        check_backbone(name, self)

    def batch_size(self, device: torch.device) -> int:
        """On a CPU, a batch whose activations stay in the cache is several times faster than a large one."""
        at_usual_size = 8 if device.type == "cpu" else 128
        return max(1, at_usual_size * 224**2 // self.size**2)

    def plain_views(self, arrays: np.ndarray) -> dict[str, np.ndarray]:
        return plain_views(arrays)

    def thumbnails(self, arrays: np.ndarray, positions: np.ndarray, side: int) -> np.ndarray:
        step = -(-self.size // side)
        return np.array(arrays[:, :, ::step, ::step][positions])

    def extras(self) -> set[str]:
        return {"imaging", "xray"} if self.encoder.startswith("torchxrayvision") else {"imaging"}

    def own_model_fault(self, name: str, expected: Expectation) -> str | None:
        return expected.fault_for_numbers(self.channels)

    def own_model_values(self, arrays: np.ndarray, positions: np.ndarray, expected: Expectation) -> torch.Tensor:
        import torch

        from fusionlens.inputs.imaging.backbones import unit_range

        present = positions >= 0
        pixels = torch.full((len(positions), *self.shape), float(expected.absent or 0))
        pixels[torch.from_numpy(present)] = unit_range(torch.from_numpy(arrays[positions[present]]))
        mean = torch.tensor(expected.mean)[:, None, None]
        std = torch.tensor(expected.std)[:, None, None]
        return (pixels - mean) / std


def _content(cell: Any, name: str) -> bytes:
    """A file's bytes from a request, which holds them as they are or as base64 text."""
    if isinstance(cell, bytes):
        return cell
    try:
        return b64decode("".join(cell.split()), validate=True)
    except (binascii.Error, ValueError, AttributeError):
        raise InputError(
            f"Input {name!r} takes an image file's content, as base64 text or bytes, or an array of pixels. "
            "Text is never read as a path; from Python, pass a pathlib.Path."
        ) from None


def _pixels(cell: list[Any] | np.ndarray, name: str) -> np.ndarray:
    try:
        pixels = np.asarray(cell)
    except ValueError:  # rows of several lengths
        pixels = np.empty(0)
    if pixels.dtype.kind not in "iufb" or not pixels.size:
        raise InputError(f"The pixels of input {name!r} must be numbers, in rows of one length.")
    # JSON has one kind of whole number, and an 8-bit picture read as 12 bits would be all but black.
    eight_bit = pixels.dtype == np.int64 and pixels.min() >= 0 and pixels.max() <= 255
    return pixels.astype(np.uint8) if eight_bit else pixels
