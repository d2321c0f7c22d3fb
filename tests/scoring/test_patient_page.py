"""The worklist and its cards, as a reader uses them in Chromium."""

import re
from base64 import b64decode
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fusionlens as fl
from fusionlens.auditing.answers import ask_all
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.auditing.stored import StoredAudit
from fusionlens.head.folds import Folds
from fusionlens.heat_maps.colours import OPACITY
from fusionlens.models import train
from fusionlens.scoring.examples import examples
from fusionlens.storage import records
from fusionlens.study import Study
from fusionlens.workflows.ingest import build_cohort
from tests.browser import PAPER_WIDTH, PHONE_WIDTH, chromium
from tests.cohorts import head_and_samples

HOSTILE = "</script><!--<img/src=x/onerror=alert(1)>" + "long" * 12
WARD, ILL = f"ward{HOSTILE}", f"ill{HOSTILE}"
INPUTS = {
    "scan": {"kind": "image", "size": 16, "width": 2},
    "lab": {"kind": "number", "unit": "mg/L"},
    "pressure": {"kind": "number", "columns": ["systolic", "diastolic"]},
    "sex": {"kind": "category"},
    WARD: {"kind": "category"},
}
WILD, NO_LAB, NO_SEX, UNREADABLE, MARKUP = range(5)  # the first rows of today's patients


def patients(folder, rows, seed):
    """Each has two rows. The lab value matters most, then the scan's brightness."""
    rng = np.random.default_rng(seed)
    lab, brightness = rng.normal(size=(2, rows))
    names = [f"{seed}-{row}.png" for row in range(rows)]
    for name, level in zip(names, brightness, strict=True):
        Image.fromarray(rng.normal(128 + 25 * level, 6, (16, 16)).clip(0, 255).astype(np.uint8)).save(folder / name)
    severity = 2.5 * lab + brightness + rng.logistic(size=rows)
    columns = {
        "id": [f"case{seed}-{row}" for row in range(rows)],
        "patient": [f"person{seed}-{row // 2}" for row in range(rows)],
        "scan": names,
        "lab": (20 + lab).round(2),
        "systolic": rng.normal(120, 10, rows).round(),
        "diastolic": rng.normal(80, 8, rows).round(),
        "sex": rng.choice(["female", "male"], rows),
        WARD: rng.choice(["Süd", HOSTILE], rows),
        "label": (severity > 0).astype(int),
        "grade": np.array(["mild", "moderate", "severe"])[np.digitize(severity, [-1.5, 1.5])],
    }
    return pd.DataFrame(columns)


def audited(folder, label, inputs):
    settings = {"training": {"max_epochs": 5, "learning_rate": 0.02}, "audit": {"folds": 0}}
    study = Study(
        name="ward", title=HOSTILE, source=folder, data={"kind": "table", "label": label}, inputs=inputs, **settings
    )
    cohort = build_cohort(study, folder / "work")
    model = train(cohort, study)
    features = model.encode(cohort)
    results = ask_all(Folds.single(*head_and_samples(study, model, features)), QuestionSettings(compare=()))
    return StoredAudit.of(study, cohort, model, features, results), cohort, features


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward")
    past = patients(folder, 700, 0)
    past.to_csv(folder / "table.csv", index=False)
    audit, cohort, features = audited(folder, {"column": "label", "names": ["well", ILL]}, INPUTS)
    records.save(audit, stored := tmp_path_factory.mktemp("audit"))

    today = patients(folder, 130, 1)
    today.loc[WILD, "lab"] = 900
    today.loc[NO_LAB, "lab"] = np.nan
    today.loc[NO_SEX, "sex"] = "unheard of"
    today.loc[UNREADABLE, "scan"] = "gone.png"
    today.loc[MARKUP, ["id", "patient"]] = HOSTILE, "__proto__"
    scores = fl.score(stored, today, images=folder)
    return SimpleNamespace(**locals(), table=scores.table, file=scores.save(tmp_path_factory.mktemp("scores")))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a file. Whatever is then done with it, the page must load nothing, and meet no error."""
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.set_default_timeout(20_000)
    faults = []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def visit(file):
        page.goto(file.as_uri())
        return page

    visit.faults = faults
    yield visit
    page.close()
    assert [fault for fault in faults if not str(fault).startswith("data:")] == []


def listed(page):
    return page.locator("#list td:first-child").all_text_contents()


def press(page, name):
    page.get_by_role("button", name=re.compile(f"^{name}")).first.click()


def card_of(page, case):
    if page.locator("#card").is_visible():
        page.keyboard.press("Escape")
    page.fill("#search", case)
    page.press("#search", "Enter")
    assert page.text_content("#card-title").startswith(f"{case}, patient")
    return page.locator("#card-body")


def cells(lines):
    return lines.evaluate_all("lines => lines.map(line => [...line.cells].map(cell => cell.textContent))")


def pixels(image):
    return np.asarray(Image.open(BytesIO(b64decode(image.get_attribute("src").partition(",")[2]))), float)


def test_the_highest_risks_come_first_and_every_row_is_on_a_page(ward, visit):
    page = visit(ward.file)
    first_page = listed(page)
    press(page, "Next page")
    ids = first_page + listed(page)
    assert (len(first_page), sorted(ids)) == (100, sorted(ward.table["id"]))
    risks = ward.table.set_index("id")["risk"][ids].fillna(-1)
    assert (np.diff(risks) < 1e-4).all()
    press(page, "Risk")
    assert ward.table.set_index("id")["risk"][listed(page)[0]] == pytest.approx(ward.table["risk"].min(), abs=1e-4)
    press(page, "Id")
    assert listed(page)[1:13] == [f"case1-{row}" for row in range(13) if row != MARKUP]


def test_filters_and_search_select_the_rows_of_the_table(ward, visit):
    page, table = visit(ward.file), ward.table
    flagged = (table["prediction"] == ILL) & ~table["out_of_range"]
    press(page, "Need attention")
    assert set(listed(page)) == set(table["id"][table["out_of_range"] | (table["problem"] != "")])
    press(page, "Rule out")
    assert set(listed(page)) == set(table["id"][table["zone"] == "rule out"])
    press(page, "Flagged")
    assert set(listed(page)) == set(table["id"][flagged])
    page.fill("#search", "MALE sud")
    assert set(listed(page)) == set(table["id"][flagged & (ward.today["sex"] == "male") & (ward.today[WARD] == "Süd")])
    press(page, "All")
    page.fill("#search", "case1-12")
    assert (listed(page)[0], len(listed(page))) == ("case1-12", 11)
    page.fill("#search", "(.*")
    assert page.text_content("#count") == "No row matches."


def test_the_keyboard_is_enough(ward, visit):
    page = visit(ward.file)
    ids = listed(page)
    for key in ("Tab", "ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.text_content("#card-title").startswith(f"{ids[1]},")
    page.keyboard.press("ArrowRight")
    assert page.text_content("#card-title").startswith(f"{ids[2]},")
    page.keyboard.press("Escape")
    page.locator("#list tbody tr:nth-child(3) button:focus").wait_for()


def test_a_card_draws_the_risk_and_the_contributions_of_its_row(ward, visit):
    page, table = visit(ward.file), ward.table
    pixels_a_point = []
    for row in (table["risk"].idxmax(), table["risk"].idxmin(), NO_LAB):
        line = table.loc[row]
        card = card_of(page, line["id"])
        gauge, point, mark, band = (
            card.locator(f".gauge{part}").bounding_box() for part in ("", " .point", " .mark", " .interval")
        )
        drawn = np.array([point["x"], mark["x"], band["x"], band["x"] + band["width"]]) - gauge["x"]
        expected = line[["risk", "risk_threshold", "risk_low", "risk_high"]].astype(float)
        np.testing.assert_allclose(drawn / gauge["width"], expected, atol=0.003)
        assert card.locator("b").first.text_content().startswith("Flagged") == (point["x"] > mark["x"])

        name, _, _, points = cells(card.locator(".inputs tbody tr"))[0]
        largest = line.filter(like="contribution_").astype(float).abs().idxmax()
        assert f"contribution_{name}" == largest
        assert float(points.replace("\N{MINUS SIGN}", "-")) == pytest.approx(100 * line[largest], abs=0.06)
        bar = card.locator(".inputs .track > div").first
        assert bar.get_attribute("class") == ("raises" if line[largest] > 0 else "lowers")
        pixels_a_point.append(bar.bounding_box()["width"] / abs(line[largest]))
    assert pixels_a_point == pytest.approx([pixels_a_point[0]] * 3, rel=0.03)
    assert card.locator(".details dd").all_text_contents() == [
        f"{value:g}" for value in ward.today.loc[NO_LAB, ["systolic", "diastolic"]]
    ]


def test_a_card_lays_its_own_map_over_its_picture_on_one_scale(ward, visit):
    page, table = visit(ward.file), ward.table[~ward.table["out_of_range"]]
    by_size = table["contribution_scan"].abs().sort_values().index
    for row in by_size[[30, 60, 90]]:
        card = card_of(page, table["id"][row])
        picture, layer = card.locator(".layers").last.locator("img").all()
        assert layer.bounding_box() == picture.bounding_box()
        red, _, blue, opacity = np.moveaxis(pixels(layer), 2, 0)
        drawn = np.mean(np.sign(red - blue) * opacity / 255 / OPACITY) * ward.scores.cards.maps.scale
        assert drawn == pytest.approx(table["contribution_scan"][row], rel=0.05, abs=0.002)
    assert "All maps share one scale" in card.text_content()
    assert pixels(card.locator(".ramp"))[0, [0, 20, 40], 3] / 255 == pytest.approx([OPACITY, 0, OPACITY], abs=0.01)
    assert card_of(page, table["id"][UNREADABLE]).locator(".layers, .ramp").count() == 0


def test_a_row_out_of_range_has_no_number_and_names_the_input(ward, visit):
    page = visit(ward.file)
    card = card_of(page, ward.table["id"][WILD])
    assert re.match("No risk is given. .*lab of 900", card.locator(".note").text_content())
    assert cells(card.locator(".doubted")) == [["lab", "900 mg/L"]]
    assert not re.search("%|lagged", card.text_content() + page.text_content("#list tbody"))
    assert card.locator(".track, .past, .layers img + img").count() == 0
    assert "Out of range: lab" in page.text_content("#list tbody")


def test_a_single_row_opens_at_once_even_with_no_number_on_the_page(ward, visit, tmp_path):
    page = visit(fl.score(ward.audit, ward.today[WILD : WILD + 1], images=ward.folder).save(tmp_path))
    assert "No risk is given" in page.inner_text("#card")


def test_a_shifted_input_is_marked_on_every_row_and_its_card_claims_no_reliability(ward, visit, tmp_path):
    today = ward.today[5:].assign(sex="male")
    page = visit(fl.score(ward.audit, today, images=ward.folder).save(tmp_path))
    assert page.locator("#list tbody tr", has_text="Shifted in this batch: sex").count() == 100
    headings, *lines = cells(page.locator("#list tr"))
    assert {line[headings.index("Reliability")] for line in lines} == {"none"}
    card = card_of(page, listed(page)[0])
    assert "Do not rely on this" in card.text_content()
    assert "Reliability" not in card.text_content()
    assert cells(card.locator(".doubted"))[0][0] == "sex"


def test_a_card_suggests_only_the_tests_that_the_table_does(ward, visit):
    page = visit(ward.file)
    assert ward.table["next_tests"][[NO_LAB, NO_SEX]].tolist() == ["lab", ""]
    assert "Worth obtaining: lab." in card_of(page, ward.table["id"][NO_LAB]).text_content()
    text = card_of(page, ward.table["id"][NO_SEX]).text_content()
    assert "no clear gain from obtaining: sex" in text
    assert "unheard of (counts as absent)" in text
    assert "Worth obtaining" not in text


def test_past_patients_have_their_own_pictures_values_and_outcomes(ward, visit):
    line = ward.table.loc[ward.table["risk"].idxmax()]
    card = card_of(visit(ward.file), line["id"])
    rows = pd.concat([ward.past, ward.today]).set_index("id")
    people = []
    for side, outcome in zip(card.locator(".past").all(), (1, 0), strict=True):
        shown = {label: texts for label, *texts in cells(side.locator("tr"))}
        expected = rows.loc[[line["id"], *shown[""][1:]]]
        assert expected["label"][1:].tolist() == [outcome] * 3
        assert shown["Outcome"][1:] == [["well", ILL][outcome]] * 3
        assert shown["lab"] == [f"{value:g} mg/L" for value in expected["lab"]]
        assert all(re.fullmatch(r"closest \d+%", text) for text in shown["Likeness"][1:])
        for image, file in zip(side.locator("img").all(), expected["scan"], strict=True):
            assert np.corrcoef(pixels(image).ravel(), np.ravel(Image.open(ward.folder / file)))[0, 1] > 0.5
        people += expected["patient"][1:].tolist()
    assert len(set(people)) == 6


def test_the_pictures_lie_in_the_reference_alone_and_a_model_without_them_says_so(ward, visit, tmp_path):
    holders = {file.parent.name for file in ward.stored.rglob("*.*") if b"JFIF" in file.read_bytes()}
    assert holders == {"reference"}
    case = ward.table["id"][ward.table["risk"].idxmax()]
    assert "stored without" not in card_of(visit(ward.file), case).text_content()

    older = replace(ward.audit, reference=replace(ward.audit.reference, pictures={}))
    card = card_of(visit(fl.score(older, ward.today, images=ward.folder).save(tmp_path)), case)
    assert "stored without its past patients' pictures" in card.text_content()
    assert (card.locator(".past").count(), card.locator(".past img").count()) == (2, 0)


def test_past_the_limit_on_pictures_a_card_has_all_else_and_says_why(ward, visit, tmp_path, monkeypatch):
    monkeypatch.setattr("fusionlens.scoring.cards.MAX_PICTURED", 6)
    page = visit(fl.score(ward.audit, ward.today, images=ward.folder).save(tmp_path))
    highest, *_, lower = listed(page)
    for case in (highest, ward.table["id"][WILD]):
        assert card_of(page, case).locator(".layers img").count()
    card = card_of(page, lower)
    assert "holds the pictures of 6 rows" in card.text_content()
    assert [card.locator(part).count() for part in ("img", ".gauge", ".inputs", ".past")] == [0, 1, 1, 2]


def test_users_text_stays_text_and_fits_a_phone_and_the_paper(ward, visit):
    page = visit(ward.file)
    fits = (
        "[document.documentElement, document.querySelector('#card')].every(box => box.scrollWidth <= box.clientWidth)"
    )
    assert page.evaluate(fits)
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 740})
    assert page.evaluate(fits)
    card = card_of(page, HOSTILE)
    assert all(text in card.text_content() for text in (WARD, ILL))
    assert page.evaluate("[...document.images].every(image => image.src.startsWith('data:') && image.alt)")
    assert page.evaluate(fits)

    page.emulate_media(media="print")
    page.set_viewport_size({"width": PAPER_WIDTH, "height": 300})
    assert page.evaluate(fits)
    assert not page.locator("#list").is_visible()
    assert page.evaluate("card.scrollHeight <= card.clientHeight"), "cut off in print"
    assert re.search("Holds patient data.*not a medical device", page.inner_text("#card"), re.DOTALL)


@pytest.mark.parametrize("rows", [slice(None), slice(WILD, WILD + 1)])
def test_stored_scores_give_the_same_page(ward, tmp_path, rows):
    scores = fl.score(ward.audit, ward.today[rows], images=ward.folder)
    records.save(scores, tmp_path)
    assert records.load(type(scores), tmp_path).page().html() == scores.page().html()


def test_no_script_runs_but_the_page_s_own(ward, visit, tmp_path):
    (file := tmp_path / "added.html").write_text(
        ward.file.read_text("utf-8").replace("</body>", "<script>document.title = 'ran'</script></body>"), "utf-8"
    )
    page = visit(file)
    assert (page.title(), len(listed(page))) == (f"New patients: {HOSTILE}", 100)
    assert "Content Security Policy" in visit.faults.pop()


def test_it_works_in_a_notebook(ward, visit, tmp_path):
    (file := tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{ward.scores.page()._repr_html_()}", "utf-8")
    frame = visit(file).frame_locator("iframe")
    frame.locator("#list tbody tr").first.click()
    assert "Flagged: the risk of" in frame.locator("#card").inner_text()


def test_the_examples_show_right_and_wrong_predictions_on_the_same_cards(ward, visit, tmp_path):
    page = visit(examples(ward.audit, ward.cohort, ward.features).save(tmp_path / "examples.html"))
    assert len(listed(page)) == 12
    assert "Shifted" not in page.text_content("#list")  # the rows were picked, and are no batch
    assert page.locator("main figure img").count() == 2  # the contact sheets
    press(page, "Wrong")
    wrong = ward.past.set_index("id").loc[listed(page)].reset_index()
    scores = fl.score(ward.audit, wrong, images=ward.folder).table
    assert ((scores["prediction"] == ILL) != wrong["label"]).tolist() == [True] * 6
    card = card_of(page, wrong["id"][0])
    assert f"The outcome was “{['well', ILL][wrong['label'][0]]}”" in card.text_content()
    assert card.locator(".past img").count() == 8


def test_with_three_classes_a_card_has_the_risk_of_each(ward, visit, tmp_path):
    audit, _, _ = audited(
        ward.folder,
        {"column": "grade", "classes": ["mild", "moderate", "severe"]},
        {name: INPUTS[name] for name in ("lab", "sex")},
    )
    scores = fl.score(audit, ward.today)
    page = visit(scores.save(tmp_path))
    press(page, "severe")
    table = scores.table.query("prediction == 'severe' and not out_of_range").set_index("id")
    assert set(listed(page)) == set(table.index)
    case = listed(page)[0]
    assert table["reliability"][case] == pytest.approx(table["reliability"].min(), abs=1e-4)
    for name, text, _ in cells(card_of(page, case).locator("table").first.locator("tr")):
        assert float(text.removesuffix("%")) == pytest.approx(100 * table.loc[case, f"risk_of_{name}"], abs=0.51)
