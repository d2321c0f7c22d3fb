"""`kind: image`: a picture in a file, made a square and run through an encoder."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from fusionlens.errors import InputError
from fusionlens.inputs.imaging.backbone_kind import DEFAULT_BACKBONE, BackboneKind
from fusionlens.inputs.imaging.decoding import IMAGE_SUFFIXES, JPEG_SUFFIXES, Fit, read_image
from fusionlens.inputs.imaging.depth import Depth
from fusionlens.inputs.imaging.grey_scale import GreyScale
from fusionlens.inputs.imaging.outlines import PictureNorm, plain_views
from fusionlens.inputs.imaging.survey import survey_depth
from fusionlens.inputs.imaging.windows import WindowSetting
from fusionlens.inputs.norms import Norm
from fusionlens.inputs.sent_files import file_content

if TYPE_CHECKING:
    import torch

SMALLEST_FOR_BACKBONE = 64  # pixels; a backbone halves an image five times, and leaves too little of a smaller one
_DIMMEST_IN_FORMAT_1 = 3840  # which took every picture that fits 12 bits for one of 12


class ImageInput(BackboneKind):
    kind: Literal["image"]
    fit: Fit = "pad"
    window: WindowSetting = "auto"
    bits: int | None = Field(None, ge=8, le=16)  # the least depth of files that state none
    dimmest: NonNegativeFloat | None = None  # as in `Depth`; training fills it in

    shape_settings: ClassVar[frozenset[str]] = frozenset({"size", "channels", "fit", "window", "bits", "dimmest"})
    norm_type: ClassVar[type[Norm]] = PictureNorm
    noun: ClassVar[str] = "image"
    suffixes: ClassVar[tuple[str, ...]] = IMAGE_SUFFIXES
    on_several_files: ClassVar[str] = "To take them all as one input, set `kind: images`"
    on_folders: ClassVar[str] = "For a folder of pictures, set `kind: images`, and for one of slices `kind: volume`."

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
        changes = self.encoder_findings()
        if self.dimmest is None:
            files = [cell for cell in self.files_of(rows[name]).unique() if isinstance(cell, str)]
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
        content = file_content(cell, name, "an image file's content, as base64 text or bytes, or an array of pixels")
        file.write_bytes(content)
        return file if content else None

    def build_encoder(self, *, pretrained: bool) -> torch.nn.Module:
        from fusionlens.inputs.imaging.backbones import build_backbone

        return build_backbone(self, pretrained=pretrained)

    def plain_views(self, arrays: np.ndarray) -> dict[str, np.ndarray]:
        return plain_views(arrays)

    def thumbnails(self, arrays: np.ndarray, positions: np.ndarray, side: int) -> np.ndarray:
        step = -(-self.size // side)
        return np.array(arrays[:, :, ::step, ::step][positions])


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
