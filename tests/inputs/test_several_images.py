"""`kind: images`, from a table to a served model."""

import pickle
import shutil
from base64 import b64encode

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import expit
from torch import nn

from fusionlens.auditing.outcomes import readable_values
from fusionlens.cohort import Cohort
from fusionlens.cohort.leaks import giveaways
from fusionlens.errors import InputError
from fusionlens.fairness import Outcomes, Traits, find_shortcuts
from fusionlens.inputs.several_images import SeveralImagesInput
from fusionlens.models import adopt, encode_frozen, train
from fusionlens.models.training import untrained
from fusionlens.retraining.material import material_of
from fusionlens.scoring.cards import Cards
from fusionlens.scoring.contact_sheet import contact_sheets
from fusionlens.scoring.drift import measure_drift
from fusionlens.scoring.serving import answer
from fusionlens.sources.table_files import CellTable
from fusionlens.storage import records
from tests.inputs.studies import cohort_of, new_patients, stored_and_served, study_of, with_cases

PHOTOS = {"kind": "images", "path": "photos/{id}_*.png", "size": 16, "encoder": "small_cnn", "frozen": True}


def write_photos(folder, count):
    """One to four pictures a case, which are brighter in the sick."""
    rng = np.random.default_rng(0)
    table = with_cases(pd.DataFrame({"label": np.arange(count) % 2}))
    (folder / "photos").mkdir()
    for row, (name, label) in enumerate(zip(table["id"], table["label"], strict=True)):
        for view in range(1 + row // 2 % 4):
            pixels = rng.normal(100 + 30 * label + rng.normal(0, 5), 20, (16, 16))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"photos/{name}_{view}.png")
    return table


@pytest.mark.parametrize(
    ("path", "cell", "expected"),
    [
        ("a/{File}_*.png", "1", "1_x.png 1_y.PNG"),
        ("a/{File}*", "1", "1_x.png 1_y.PNG"),
        ("**/{File}_?.*", "1", "1_x.png 1_y.PNG 1_z.jpg"),
        ("a/*{File}_x.png", "0", ""),
        ("a/{File}_*", "?", ""),
        ("b/{File}", "1", "1_z.jpg IM0001"),
        ("*/{File}/", "1", "1_z.jpg IM0001"),
        ("b/{File}", "2", ""),
        ("a/{File}.png", "10_x | 1_x", "10_x.png 1_x.png"),
        ("a/{File:name}", "old/10_x.png;old/1_x.png", "10_x.png 1_x.png"),
        ("a/{File}.*", "1_y;lost", "1_y.PNG lost.*"),
        (None, "a/1_x.png, a/10_x.png,a/1_x.png", "10_x.png 1_x.png"),
        (None, '["a\\\\1_x.png", "a/lost.png"]', "1_x.png lost.png"),
        (None, np.array(["a/1_x.png", "a/10_x.png"]), "10_x.png 1_x.png"),
        (None, "a/Smith, J [2].png", "Smith, J [2].png"),
        (None, "a/lost.png", "lost.png"),
        (None, "a/10_*", "10_x.png"),
        (None, "[]", ""),
    ],
)
def test_wildcards_folders_and_lists_give_a_row_its_own_files(tmp_path, path, cell, expected):
    for name in ("a/1_x.png", "a/1_y.PNG", "a/10_x.png", "a/1_x.json", "a/Smith, J [2].png", "b/1/1_z.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/1/IM0001").write_bytes(bytes(128) + b"DICM")
    (tmp_path / "b/1/Thumbs.db").touch()
    spec = SeveralImagesInput(kind="images", path=path, column="File")
    table = CellTable(pd.DataFrame({"File": [cell, None]}), "cases", strict=False, keep_empty_rows=True)
    files = spec.files_of(spec.read("photos", table, tmp_path)["photos"])
    assert " ".join(sorted(file.rpartition("/")[2] for file in files)) == expected
    assert set(files.index) <= {0}


def test_several_images_are_trained_on_scored_shown_and_served(tmp_path):
    table = write_photos(tmp_path, 160)
    study = study_of(tmp_path, {"photos": PHOTOS})
    cohort = cohort_of(study, table)
    records.save(cohort, tmp_path / "cohort")
    cohort = records.load(Cohort, tmp_path / "cohort")
    model = train(cohort, study)
    audit, scorer = stored_and_served(study, cohort, model)
    assert contact_sheets(cohort)

    (tmp_path / "photos/case-12_1.png").write_text("lost")
    stripes = np.indices((16, 16), np.uint8)[0] // 4 % 2 * 255
    Image.fromarray(stripes).save(tmp_path / "photos/case-14_2.png")
    for view in range(30):
        shutil.copy(tmp_path / "photos/case-1_0.png", tmp_path / f"photos/many_{view}.png")
    new = new_patients(study, model, pd.DataFrame({"id": ["case-4", "case-7", "case-12", "case-14", "many", "none"]}))
    scores = scorer.score(new)
    assert scores["model_output"][0] < 0.5 < scores["model_output"][1]
    assert scores["missing"].tolist() == ["", "", "photos", "", "", "photos"]
    assert scores["problem"][2].startswith("One image of 'photos' cannot be read")
    assert scores["out_of_range_inputs"].tolist() == ["", "", "", "photos", "", ""]

    cards = Cards.of(audit, new, model.encode(new), scores)
    assert sum(bool(cards.pictures["photos"][place]) for place in range(6)) == 4
    assert "no heat map of photos" in cards.maps.note

    sent = [b64encode(file.read_bytes()).decode() for file in sorted(tmp_path.glob("photos/case-7_*"))]
    served = answer(scorer, pd.DataFrame({"photos": [sent, sent[::-1], [], sent[0]]}))
    assert served["model_output"][0] == served["model_output"][1] == pytest.approx(scores["model_output"][1], abs=1e-6)
    assert served["missing"].tolist() == ["", "", "photos", ""]
    assert answer(scorer, pd.DataFrame({"photos": [[], None]}))["missing"].tolist() == ["photos"] * 2
    assert answer(scorer, {"patient": np.array("one"), "photos": np.array(sent)})[
        "model_output"
    ].item() == pytest.approx(served["model_output"][0])
    with pytest.raises(InputError, match="never read as a path"):
        answer(scorer, pd.DataFrame({"photos": [[str(tmp_path / "photos/case-7_0.png")]]}))

    encoded = model.encode(cohort)
    sick = encoded.take(np.flatnonzero(cohort.table["label"] == 1))
    assert measure_drift(model, encoded, sick)["what"].item().startswith("encoded feature")
    with_many = encoded.take(np.flatnonzero(cohort.table["number of images in photos"] > 2))
    assert measure_drift(model, encoded, with_many)["what"].item() == "mean of number of images in photos"


@pytest.mark.parametrize("frozen", [True, False])
def test_a_row_gets_the_mean_of_its_pictures_and_a_shared_file_is_held_once(tmp_path, frozen):
    write_photos(tmp_path, 4)
    first, second = "photos/case-2_0.png", "photos/case-3_1.png"
    cells = [first, second, f"{first};{second}", f"{second};{first}", None]
    table = with_cases(pd.DataFrame({"label": [0, 1, 0, 1, 0], "photos": cells})).assign(patient="one")
    study = study_of(tmp_path, {"photos": PHOTOS | {"path": None, "frozen": frozen}})
    cohort = cohort_of(study, table)
    assert len(cohort.pixels["photos"].arrays) == 2
    features = encode_frozen(cohort.pixels, cohort.inputs)
    model = untrained(cohort, study, features)
    feed = pickle.loads(pickle.dumps(model.feed(cohort, features)))
    z = model.build().eval().fuse(feed.batch(np.arange(5))).detach().numpy()
    assert z[2] == pytest.approx((z[0] + z[1]) / 2, abs=1e-5)
    assert (z[2] == z[3]).all() and (z[0] != z[1]).all() and not z[4].any()


def test_names_are_no_news_but_a_further_picture_is_and_copies_are_found(tmp_path):
    table = write_photos(tmp_path, 8)
    study = study_of(tmp_path, {"photos": PHOTOS})
    before = material_of(study, cohort_of(study, table))
    (tmp_path / "photos/case-6_0.png").rename(tmp_path / "photos/case-6_9.png")
    assert material_of(study, cohort_of(study, table)) == before

    shutil.copy(tmp_path / "photos/case-6_2.png", tmp_path / "photos/case-7_5.png")
    with pytest.raises(InputError, match="2 rows share their 'photos' image with another patient") as refusal:
        cohort_of(study, table)
    assert [file.rpartition("/")[2] for file in refusal.value.rows["photos"]] == ["case-6_2.png", "case-7_5.png"]
    assert material_of(study, cohort_of(study_of(tmp_path, {"photos": PHOTOS | {"copies": "keep"}}), table)) != before
    assert len(cohort_of(study_of(tmp_path, {"photos": PHOTOS | {"copies": "drop"}}), table)) == 7
    with pytest.raises(InputError, match=r"more images of 'photos' than the 3 of `inputs.photos.most`"):
        cohort_of(study_of(tmp_path, {"photos": PHOTOS | {"most": 3}}), table)


def test_one_image_that_several_files_fit_is_refused_with_the_setting(tmp_path):
    table = write_photos(tmp_path, 4)
    shutil.copy(tmp_path / "photos/case-0_0.png", tmp_path / "photos/case-0_0.jpg")
    for path in ("photos/{id}_0.*", "photos/{id}_*.png"):
        with pytest.raises(InputError, match="set `kind: images`"):
            cohort_of(study_of(tmp_path, {"photo": {"kind": "image", "path": path}}), table)


@pytest.mark.parametrize(
    ("if_well", "if_sick", "leaks"),
    [((1, 2), (3, 4), True), ((1, 1, 2), (1, 2, 6), True), ((1, 2, 3), (2, 3, 1), False)],
)
def test_a_number_of_images_that_gives_the_label_away_is_reported(if_well, if_sick, leaks):
    labels = np.arange(600) % 2
    counts = np.where(labels, np.resize(if_sick, 300).repeat(2), np.resize(if_well, 300).repeat(2))
    table = with_cases(pd.DataFrame({"label": labels, "photos": 0, "number of images in photos": counts}))
    reasons = giveaways(Cohort(table, {"photos": SeveralImagesInput(kind="images")}, ("well", "sick")))
    assert reasons.get("photos", "").startswith("The number of images in photos") == leaks


@pytest.mark.parametrize(("weight", "verdict"), [(2, "found"), (0, "ruled out")])
def test_a_model_that_rests_on_the_number_of_images_has_a_shortcut(weight, verdict):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=2000)
    counts = 1 + rng.binomial(2, 0.3 + 0.4 * labels)
    table = pd.DataFrame({"photos": 0, "number of images in photos": counts})
    values = readable_values({"photos": SeveralImagesInput(kind="images")}, table)
    risks = expit(weight * (counts - 2) + labels + rng.normal(size=2000))
    traits = Traits(values=values, absent=pd.DataFrame({"photos": counts == 0}))
    (line,) = find_shortcuts(Outcomes.of(labels, risks, risks > 0.5), traits).table.to_dict("records")
    assert (line["attribute"], line["verdict"]) == ("number of images in photos", verdict)


class Views(nn.Module):
    def __init__(self):
        super().__init__()
        self.each = nn.Sequential(nn.Conv2d(1, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.last = nn.Linear(2, 1)

    def forward(self, photos):
        is_there = (photos.flatten(2).abs().sum(2, keepdim=True) > 0).float()
        features = self.each(photos.flatten(0, 1)).unflatten(0, photos.shape[:2])
        return self.last((features * is_there).sum(1) / is_there.sum(1))


@pytest.mark.parametrize("form", ["module", "onnx"])
def test_an_own_model_gets_a_fixed_number_of_places(tmp_path, form):
    table = write_photos(tmp_path, 30)
    (tmp_path / "photos/case-0_0.png").unlink()
    network = Views().eval()
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    own = {"factory": f"{__file__}:Views", "weights": tmp_path / "weights.pt", "output": "logits"}
    if form == "onnx":
        own = {"file": tmp_path / "model.onnx", "output": "logits"}
        options = {"input_names": ["photos"], "dynamic_axes": {"photos": {0: "rows"}}, "dynamo": False}
        torch.onnx.export(network, torch.ones(2, 5, 1, 16, 16), own["file"], **options)
    photos = {"kind": "images", "path": PHOTOS["path"], "size": 16}
    with pytest.raises(ValueError, match=r"inputs.photos.most"):
        study_of(tmp_path, {"photos": photos}, model=own)
    study = study_of(tmp_path, {"photos": photos | {"most": 5}}, model=own)
    cohort = cohort_of(study, table)
    model = adopt(cohort, study)
    encoded = model.encode(cohort)
    pictures = np.stack([Image.open(file) for file in tmp_path.glob("photos/case-4_*")])
    expected = network(torch.from_numpy(pictures / 255).float()[None, :, None]).item()
    logits = np.asarray(model.audited_head(encoded).logits(encoded.features))
    assert logits[4, 0] == pytest.approx(expected, abs=1e-4)
    assert np.isfinite(logits).all()
