"""Image files: the speed of JPEG decoding, the search for copies, and padding against cropping. Needs real data."""

import os
import tempfile
import time
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from benchmarks.harness import Result, seconds
from benchmarks.real_tasks import folds_of, held_out_scores
from fusionlens.inputs.imaging import likeness
from fusionlens.inputs.imaging.decoding import read_image
from fusionlens.models import encode_frozen, train
from fusionlens.study.loading import amended, load_study
from fusionlens.workflows.ingest import build_cohort

SAVED_AGAIN = {  # format, quality, scale
    "JPEG 75": ("JPEG", 75, 1),
    "JPEG 50": ("JPEG", 50, 1),
    "WebP 80": ("WEBP", 80, 1),
    "twice the size": ("JPEG", 90, 2),
    "half the size": ("PNG", 100, 0.5),
}


def main() -> Iterator[Result]:
    if not (folder := os.environ.get("FUSIONLENS_TEST_DATA")):
        yield Result("Real images", "not run: FUSIONLENS_TEST_DATA is not set")
        return
    for measure in (jpeg_speed, copies, search_time, pad_against_crop):
        with tempfile.TemporaryDirectory() as work:
            yield from measure(Path(folder), Path(work))


def jpeg_speed(data: Path, work: Path) -> Iterator[Result]:
    """Against the least that Pillow can do for the same square: a reduced decoding, and a resize."""
    film = Image.open(min((data / "nih_cxr14/images").iterdir())).resize((2544, 3056), Image.Resampling.BICUBIC)
    grain = np.random.default_rng(0).normal(0, 2, (3056, 2544))
    Image.fromarray((film + grain).clip(0, 255).astype(np.uint8)).save(file := work / "film.jpg", quality=95)

    def pillow_alone() -> np.ndarray:
        with Image.open(file) as image:
            image.draft("L", (224, 224))
            return np.asarray(ImageOps.pad(image, (224, 224), Image.Resampling.BILINEAR))

    ours, least = seconds(lambda: read_image(file, 224), 20), seconds(pillow_alone, 20)
    measured = f"{ours / least:.2f} times Pillow alone ({ours * 1000:.1f} ms)"
    yield Result("A JPEG of 3056 x 2544 to a padded input", measured, "1.1", ours / least <= 1.1)


def copies(data: Path, work: Path) -> Iterator[Result]:
    """Each set's own pictures, with 200 of them saved again in each way."""
    with np.load(data / "organamnist/organamnist.npz") as organs:
        slices = np.concatenate([organs[f"{part}_images"] for part in ("train", "val", "test")])
    sets = {
        "NIH X-rays": [Image.open(file).copy() for file in sorted((data / "nih_cxr14").rglob("*.jpg"))],
        "skin photos": [Image.open(file).copy() for file in sorted((data / "pad_ufes_20").rglob("*.jpg"))],
        "OrganAMNIST crops": list(map(Image.fromarray, slices)),
    }
    for name, pictures in sets.items():
        copied = np.linspace(0, len(pictures) - 1, 200).astype(int)
        again = [_saved_again(pictures[position], *way) for way in SAVED_AGAIN.values() for position in copied]
        firsts = _originals([*pictures, *again])
        twins = np.flatnonzero(firsts[: len(pictures)] != np.arange(len(pictures)))
        differing = sum(
            np.abs(_grey(pictures[twin], 28) - _grey(pictures[firsts[twin]], 28)).mean() > 0.002 for twin in twins
        )
        shares = (firsts[len(pictures) :].reshape(len(SAVED_AGAIN), -1) == firsts[copied]).mean(axis=1)
        recall = ", ".join(f"{way} {share:.0%}" for way, share in zip(SAVED_AGAIN, shares, strict=True))
        alarms = f"{differing} false alarms, and {len(twins) - differing} true copies in the set itself"
        yield Result(f"Copies among {len(pictures):,} {name}", f"{recall}; {alarms}")


def search_time(data: Path, work: Path) -> Iterator[Result]:
    """The part of the search that is not one step a picture."""
    times = []
    for count in (40_000, 400_000):
        prints = np.random.default_rng(0).standard_normal((count, 143), np.float32)
        prints /= np.linalg.norm(prints, axis=1, keepdims=True)
        start = time.process_time()
        likeness.alike_pairs(prints)
        times.append(time.process_time() - start)
    measured = f"{times[1] / times[0]:.1f} times as long as 40,000 ({times[1]:.0f} s)"
    yield Result("Pairing 400,000 fingerprints", measured, "15", times[1] / times[0] <= 15)


def pad_against_crop(data: Path, work: Path) -> Iterator[Result]:
    """The real pictures are square, and so the same either way. Here they get shapes at random, whatever their label.

    X-rays are drawn out to the shapes that NIH lists for its originals. Photos are cut to 4:3 or 3:4.
    """
    rng = np.random.default_rng(0)
    listed = pd.read_csv(data / "nih_cxr14/Data_Entry_2017_v2020.csv")
    ratios = (listed["OriginalImage[Width"] / listed["Height]"]).to_numpy()

    def film(image: Image.Image) -> Image.Image:
        return image.resize((round(448 * rng.choice(ratios)), 448), Image.Resampling.BICUBIC)

    def photo(image: Image.Image) -> Image.Image:
        return ImageOps.fit(image, (224, 168)[:: rng.choice([1, -1])])

    for name, folder, key, reshape in (
        ("skin", "pad_ufes_20", "photo", photo),
        ("chestxray14", "nih_cxr14", "xray", film),
    ):
        (source := work / name).mkdir()
        for file in sorted((data / folder).glob("*.csv")):
            (source / file.name).symlink_to(file)
        for file in sorted((data / folder).rglob("*.jpg")):
            reshape(Image.open(file)).save(source / file.name, quality=95)
        study = load_study(name, {"source": source, "subgroups": []})
        study = amended(study, {"inputs": dict.fromkeys(study.inputs) | {key: {"encoder": "resnet18.a1_in1k"}}})
        areas = {}
        for fit in ("pad", "crop"):
            fitted = amended(study, {"inputs": {key: {"fit": fit}}})
            cohort = build_cohort(fitted, work / f"{name}-{fit}")
            frozen = encode_frozen(cohort.pixels, cohort.inputs)
            scores = [held_out_scores(train(fold, fitted, frozen=frozen), fold, frozen) for fold in folds_of(cohort)]
            areas[fit] = np.array([area for area, _ in scores])
        gains = areas["pad"] - areas["crop"]
        error = gains.std(ddof=1) / len(gains) ** 0.5
        measured = (
            f"pad {areas['pad'].mean():.3f}, crop {areas['crop'].mean():.3f}; standard error of the gap {error:.3f}"
        )
        yield Result(f"AUROC of {name} from its pictures alone, in five folds", measured)


def _saved_again(image: Image.Image, format_name: str, quality: int, scale: float) -> Image.Image:
    file = BytesIO()
    image.resize((round(image.width * scale), round(image.height * scale))).save(file, format_name, quality=quality)
    return Image.open(file).copy()


def _grey(image: Image.Image, side: int) -> np.ndarray:
    return np.asarray(image.convert("L").resize((side, side), Image.Resampling.BILINEAR), np.float32) / 255


def _originals(pictures: list[Image.Image]) -> np.ndarray:
    pixels = np.stack([_grey(picture, 32)[None] for picture in pictures])
    return likeness.originals(pixels, lambda position: _grey(pictures[position], likeness.DETAIL_SIDE))
