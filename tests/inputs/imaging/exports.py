"""One picture, written in every way that it reaches users. Each writer takes a path and an 8-bit grey picture."""

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from pydicom import Dataset
from pydicom.uid import DigitalXRayImageStorageForPresentation, JPEG2000Lossless, RLELossless

from fusionlens.inputs.imaging.decoding import read_image

Y, X = np.mgrid[:96, :128]
PICTURE = (128 + 70 * np.sin(X / 13) + 50 * np.cos(Y / 9 + 1)).astype(np.uint8)


def brightness(path, size=32, channels=1, **options):
    pixels = read_image(path, size, channels, **options)
    assert pixels.shape == (channels, size, size)
    return pixels / np.iinfo(pixels.dtype).max


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def dicom(path, values, bits, kind="MONOCHROME2", syntax=None, **tags):
    dataset = item(SOPClassUID=DigitalXRayImageStorageForPresentation)
    if values.dtype.kind == "f":
        dataset.set_pixel_data(np.zeros(values.shape, np.uint8), kind, 8)
        for keyword in ("PixelData", "BitsStored", "HighBit", "PixelRepresentation"):
            delattr(dataset, keyword)
        dataset.update({"BitsAllocated": 32, "FloatPixelData": values.astype("<f4").tobytes()})
    else:
        dataset.set_pixel_data(np.ascontiguousarray(values), kind, bits)
    dataset.update(tags)
    if syntax:
        dataset.compress(syntax)
    dataset.save_as(path, enforce_file_format=True)
    return path


def lookup_table(entries, first, bits):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    table.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    return [table]


def deep(picture, bits):
    return np.rint(picture / 255 * (2**bits - 1)).astype(np.uint16)


def rgb(plane, *alpha):
    return np.dstack([plane] * 3 + [np.full_like(plane, value) for value in alpha])


def pillow(values, path, mode=None, **options):
    image = Image.fromarray(np.ascontiguousarray(values))
    (image.convert(mode) if mode else image).save(path, **options)
    return path


def _palette_png(path, picture):
    image = Image.fromarray(255 - picture)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.save(path)


def _palette_dicom(path, picture, step):
    tags = {}
    for colour in ("Red", "Green", "Blue"):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = (np.arange(255, -1, -1) * step).astype("<u2").tobytes()
    dicom(path, 255 - picture, 8, "PALETTE COLOR", **tags)


def _tiff_with_preview(path, picture):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(deep(picture, 16))
        tiff.write(picture[::4, ::4], subfiletype=1)


def _enhanced(path, picture):
    rescale = item(PixelValueTransformationSequence=[item(RescaleSlope=2, RescaleIntercept=-500)])
    window = item(FrameVOILUTSequence=[item(WindowCenter=1524, WindowWidth=2048)])
    groups = {"SharedFunctionalGroupsSequence": [rescale], "PerFrameFunctionalGroupsSequence": [window]}
    dicom(path, deep(picture, 10) + 500, 16, NumberOfFrames=1, **groups)


def _sigmoid(path, picture):
    shade = np.clip(picture / 255, 1e-3, 1 - 1e-3)
    values = np.rint(2000 + 1000 / 4 * np.log(shade / (1 - shade))).astype(np.uint16)
    dicom(path, values, 12, WindowCenter=2000, WindowWidth=1000, VOILUTFunction="SIGMOID")


FULL_WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
SQUARE_ROOT = np.sqrt(np.linspace(0, 1, 16384))


def _squared(picture):
    return np.rint((picture / 255) ** 2 * 16383).astype(np.uint16)


WRITERS = {
    "8.png": lambda path, p: pillow(p, path),
    **{f"{n}.png": lambda path, p, n=n: pillow(deep(p, n), path) for n in (10, 12, 14, 16)},
    "8-in-16.png": lambda path, p: pillow(deep(p, 8), path),
    "rgba.png": lambda path, p: pillow(p, path, "RGBA"),
    "unused-alpha.png": lambda path, p: pillow(rgb(p, 0), path),
    "palette.png": _palette_png,
    "rgb-12.png": lambda path, p: path.write_bytes(imagecodecs.png_encode(rgb(deep(p, 12)))),
    "rgba-16.png": lambda path, p: path.write_bytes(imagecodecs.png_encode(rgb(deep(p, 16), 65535))),
    "grey.jpg": lambda path, p: pillow(p, path, quality=98),
    "colour.jpg": lambda path, p: pillow(p, path, "RGB", quality=98),
    "cmyk.jpg": lambda path, p: pillow(p, path, "CMYK", quality=98),
    "12.jpg": lambda path, p: path.write_bytes(imagecodecs.jpeg8_encode(deep(p, 12), 98, bitspersample=12)),
    "really-png.jpg": lambda path, p: pillow(p, path, format="PNG"),
    "8.bmp": lambda path, p: pillow(p, path),
    "8.gif": lambda path, p: pillow(p, path),
    "16.pgm": lambda path, p: pillow(deep(p, 16), path),
    "8.webp": lambda path, p: pillow(p, path, lossless=True),
    "12-in-16.jpg": lambda path, p: path.write_bytes(
        imagecodecs.jpeg8_encode(deep(p, 12), lossless=True, bitspersample=16)
    ),
    "8-with-old-window.dcm": lambda path, p: dicom(path, p, 8, WindowCenter=2048, WindowWidth=4096),
    "signed.jp2": lambda path, p: path.write_bytes(imagecodecs.jpeg2k_encode(deep(p, 12).astype(np.int16))),
    "12-in-16-colour.jp2": lambda path, p: path.write_bytes(imagecodecs.jpeg2k_encode(rgb(deep(p, 12)))),
    "8.jp2": lambda path, p: pillow(p, path),
    "12.j2k": lambda path, p: path.write_bytes(imagecodecs.jpeg2k_encode(deep(p, 12), bitspersample=12)),
    "8.tif": lambda path, p: pillow(p, path, compression="tiff_lzw"),
    "16.tif": lambda path, p: pillow(deep(p, 16), path, compression="tiff_lzw"),
    "big-endian.tif": lambda path, p: tifffile.imwrite(path, deep(p, 14), byteorder=">"),
    "white-is-zero-8.tif": lambda path, p: tifffile.imwrite(path, 255 - p, photometric="miniswhite"),
    "white-is-zero-12.tif": lambda path, p: tifffile.imwrite(path, 4095 - deep(p, 12), photometric="miniswhite"),
    "packed-12.tif": lambda path, p: tifffile.imwrite(path, deep(p, 12), bitspersample=12),
    "rgb-12.tif": lambda path, p: tifffile.imwrite(path, rgb(deep(p, 12)), photometric="rgb", compression="lzw"),
    "planes.tif": lambda path, p: tifffile.imwrite(path, np.stack([deep(p, 16)] * 3), photometric="rgb"),
    "float.tif": lambda path, p: tifffile.imwrite(path, p / np.float32(255)),
    "32.tif": lambda path, p: tifffile.imwrite(path, p * np.uint32(0x01010101)),
    "palette.tif": lambda path, p: tifffile.imwrite(path, 255 - p, colormap=[np.arange(255, -1, -1, "u2") * 257] * 3),
    "cmyk.tif": lambda path, p: pillow(p, path, "CMYK"),
    "preview.tif": _tiff_with_preview,
    "unit.npy": lambda path, p: np.save(path, p[:, :, None] / 255),
    "half.npy": lambda path, p: np.save(path, p / np.float16(255)),
    "centred.npy": lambda path, p: np.save(path, p / 127.5 - 1),
    "float-255.npy": lambda path, p: np.save(path, p + np.float32(0.3)),
    "int64.npy": lambda path, p: np.save(path, p.astype(np.int64)),
    "int16.npy": lambda path, p: np.save(path, deep(p, 12).astype(">i2")),
    "signed.npy": lambda path, p: np.save(path, (deep(p, 16) - 32768.0).astype(np.int16)),
    "planes.npy": lambda path, p: np.save(path, np.stack([p] * 3)),
    "rgba.npy": lambda path, p: np.save(path, rgb(p, 255)),
    "no-suffix": lambda path, p: dicom(path, p, 8),
    "12.dcm": lambda path, p: dicom(path, deep(p, 12), 12),
    "12-in-16.dcm": lambda path, p: dicom(path, deep(p, 12), 16),
    "12-in-16-window.dcm": lambda path, p: dicom(path, deep(p, 12), 16, **FULL_WINDOW),
    "two-windows.dcm": lambda path, p: dicom(
        path, deep(p, 10) + 900, 14, WindowCenter=[1412, 10], WindowWidth=[1024, 20]
    ),
    "empty-window.dcm": lambda path, p: dicom(path, deep(p, 12), 12, WindowCenter=None, WindowWidth=0),
    "stale-window.dcm": lambda path, p: dicom(path, p, 8, WindowCenter=9000, WindowWidth=100),
    "sigmoid.dcm": _sigmoid,
    "negative-slope.dcm": lambda path, p: dicom(path, 4095 - deep(p, 12), 12, RescaleSlope=-1, RescaleIntercept=4095),
    "negative-slope-window.dcm": lambda path, p: dicom(
        path, 4095 - deep(p, 12), 16, RescaleSlope=-1, RescaleIntercept=4095, **FULL_WINDOW
    ),
    "monochrome1.dcm": lambda path, p: dicom(path, 16383 - deep(p, 14), 14, "MONOCHROME1"),
    "monochrome1-inverse.dcm": lambda path, p: dicom(
        path, 4095 - deep(p, 12), 16, "MONOCHROME1", PresentationLUTShape="INVERSE", **FULL_WINDOW
    ),
    "inverse.dcm": lambda path, p: dicom(path, 255 - p, 8, PresentationLUTShape="INVERSE"),
    "voi-table.dcm": lambda path, p: dicom(
        path, _squared(p) + 7, 15, VOILUTSequence=lookup_table(np.rint(SQUARE_ROOT * 4095), 7, 12)
    ),
    "voi-table-8.dcm": lambda path, p: dicom(
        path, _squared(p), 14, VOILUTSequence=lookup_table(np.rint(SQUARE_ROOT * 255), 0, 8)
    ),
    "modality-table.dcm": lambda path, p: dicom(
        path, _squared(p), 14, ModalityLUTSequence=lookup_table(np.rint(SQUARE_ROOT * 65535), 0, 16)
    ),
    "enhanced.dcm": _enhanced,
    "signed.dcm": lambda path, p: dicom(path, deep(p, 12).astype(np.int16) - 2048, 12),
    "float.dcm": lambda path, p: dicom(path, p / 255, 32),
    "float-window.dcm": lambda path, p: dicom(path, 3 + p / 510, 32, WindowCenter=3.25, WindowWidth=0.5),
    "palette.dcm": lambda path, p: _palette_dicom(path, p, 257),
    "palette-8-in-16.dcm": lambda path, p: _palette_dicom(path, p, 1),
    "rle.dcm": lambda path, p: dicom(path, deep(p, 10), 10, syntax=RLELossless),
    "jpeg2000.dcm": lambda path, p: dicom(path, deep(p, 12), 12, syntax=JPEG2000Lossless),
    "rgb.dcm": lambda path, p: dicom(path, rgb(p), 8, "RGB"),
    "rgb-12.dcm": lambda path, p: dicom(path, rgb(deep(p, 12)), 16, "RGB"),
    "ct.dcm": lambda path, p: dicom(path, deep(p, 12), 16, Modality="CT", RescaleSlope=1, RescaleIntercept=-1024),
}
