from base64 import b64decode
from io import BytesIO

import numpy as np
from PIL import Image

from fusionlens.scoring.contact_sheet import contact_sheets
from tests.cohorts import toy


def test_the_sheets_show_each_class_and_the_picture_that_was_misread():
    cohort, _ = toy(100, gaps=0.2)
    odd = cohort.table[cohort.table["scan"] >= 0].iloc[17]
    cohort.pixels["scan"][odd["scan"]] = 9
    (chapter,) = contact_sheets(cohort)
    _, _, extremes, key = chapter.blocks
    lines = key.blocks[0].frame
    assert lines["Shown as"][:24].tolist() == ["a"] * 12 + ["b"] * 12
    assert lines.loc[24, ["Id", "Shown as"]].tolist() == [odd["id"], "darkest"]
    page = np.asarray(Image.open(BytesIO(b64decode(extremes.uri.partition(",")[2]))))
    assert (page[10:110, 10:110] == 9).all()


def test_without_pictures_there_is_no_chapter():
    assert contact_sheets(toy(40, inputs={"scan": None})[0]) == contact_sheets(toy(40, gaps=1.0)[0]) == []
