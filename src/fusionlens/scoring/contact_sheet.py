"""Contact sheets of what the model receives: a sample of each class, and the pictures most likely to be misread."""

import numpy as np
import pandas as pd

from fusionlens.cohort import Cohort
from fusionlens.inputs import FileKind, file_inputs
from fusionlens.inputs.file_groups import FileGroups
from fusionlens.inputs.imaging.sheets import sheet
from fusionlens.report import Block, Chapter, Details, Picture, Table, Text

ACROSS = 8  # pictures
_SAMPLE = 3 * ACROSS
_EXTREMES = 4  # of each sort
_SIDE = 120  # pixels
_GLANCE = 16  # pixels each way, from which a picture's brightness is taken
_FILES_AT_ONCE = 1024
_GUIDE = (
    "Pictures from the whole cohort, as the model receives them. Look for any that are negatives, turned, "
    "washed out, cut off or of something else, and for marks or margins that only one class has."
)


def contact_sheets(cohort: Cohort) -> list[Chapter]:
    """A chapter with two sheets for each input that has pictures; none without such an input. It is patient data."""
    blocks = [block for name, spec in file_inputs(cohort.inputs).items() for block in _sheets(cohort, name, spec)]
    return [Chapter("What the model receives", [Text(_GUIDE), *blocks])] if blocks else []


def _sheets(cohort: Cohort, name: str, spec: FileKind) -> list[Block]:
    groups = FileGroups.of(cohort.pixels[name])
    files, owners = groups.files_at(cohort.table[name].to_numpy(np.int64))
    rows = cohort.table[["id", "patient", "label"]].iloc[owners].assign(position=files)
    rows = rows.drop_duplicates("position").reset_index(drop=True)
    pixels = groups.arrays
    if rows.empty or spec.thumbnails(pixels, rows["position"].to_numpy()[:1], _SIDE) is None:
        return []

    def pictures(positions: np.ndarray, side: int) -> np.ndarray:
        thumbnails = np.asarray(spec.thumbnails(pixels, positions, side))
        return thumbnails / np.iinfo(thumbnails.dtype).max

    def picture_of(shown: pd.DataFrame, caption: str) -> Picture:
        captions = [f"{number}. {reason}" for number, reason in shown["reason"].items()]
        page = sheet(list(pictures(shown["position"].to_numpy(), spec.shape[-1])), captions, _SIDE, ACROSS)
        return Picture(Picture.of_pixels(np.moveaxis(np.atleast_3d(np.asarray(page)), 2, 0), "").uri, caption)

    runs = np.array_split(rows["position"].to_numpy(), 1 + len(rows) // _FILES_AT_ONCE)
    looks = pd.concat([_looks(pictures(run, _GLANCE)) for run in runs]).set_axis(rows.index)
    sample = _sample(rows, cohort.classes)
    shown = pd.concat([sample, _extremes(rows, looks)], ignore_index=True).rename(lambda place: place + 1)
    blocks: list[Block] = [picture_of(shown.iloc[: len(sample)], f"{name}: pictures of each class, drawn at random.")]
    blocks.append(picture_of(shown.iloc[len(sample) :], f"{name}: the extremes among all {len(rows):,} pictures."))
    key = shown[["id", "patient", "reason"]].reset_index().set_axis(["Picture", "Id", "Patient", "Shown as"], axis=1)
    return [*blocks, Details(f"Whose pictures of {name} these are", [Table(key)])]


def _looks(pictures: np.ndarray) -> pd.DataFrame:
    """By the word for a picture at its low end, a measure of each of the `pictures`."""
    grey = pictures.mean(axis=1)
    brightness = grey.mean(axis=(1, 2))
    is_black = grey == 0
    margins = np.maximum(is_black.all(axis=1).mean(axis=1), is_black.all(axis=2).mean(axis=1))
    return pd.DataFrame(
        {
            "darkest": brightness,
            "brightest": -brightness,
            "flattest": grey.std(axis=(1, 2)),
            "widest margins": np.where(margins > 0, -margins, np.nan),
        }
    )


def _sample(rows: pd.DataFrame, classes: tuple[str, ...]) -> pd.DataFrame:
    """About equally many rows of each class, class by class."""
    shuffled = rows.sample(frac=1, random_state=0)
    turns = shuffled.groupby("label").cumcount().to_numpy()
    sample = shuffled.iloc[np.argsort(turns, kind="stable")[:_SAMPLE]].sort_values("label", kind="stable")
    return sample.assign(reason=[classes[label] for label in sample["label"]])


def _extremes(rows: pd.DataFrame, looks: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([rows.loc[looks[word].dropna().nsmallest(_EXTREMES).index].assign(reason=word) for word in looks])
