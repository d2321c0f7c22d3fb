"""Notes, through a tiny language model with random weights."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.radiology_reports import simulated_reports
from fusionlens.auditing.cohort_chapter import cohort_chapter
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.inputs import TextInput
from fusionlens.inputs.notes.encoder import NoteEncoder
from fusionlens.inputs.notes.words import terms
from fusionlens.models import adopt, encode_frozen, train
from fusionlens.retraining.material import material_of
from fusionlens.scoring.scores import score_cohort
from fusionlens.scoring.serving import answer
from fusionlens.scoring.shifts import batch_shifts
from fusionlens.storage import records
from tests.browser import chromium
from tests.inputs.studies import cohort_of, new_patients, stored_and_served, study_of, with_cases

transformers = pytest.importorskip("transformers")

ROUTINE = [f"The {part} is {state}." for part in ("heart", "aorta", "spine", "tube") for state in ("stable", "normal")]
STATED, DENIED = "There is a small effusion.", "There is no small effusion."
RARE = "Quillfeather"


def patients(count, seed):
    """One sentence of each note tells four labels in five."""
    rng = np.random.default_rng(seed)
    stated = rng.random(count) < 0.4
    notes = [" ".join(rng.permutation([STATED if one else DENIED, *rng.choice(ROUTINE, 5)])) for one in stated]
    labels = stated ^ (rng.random(count) < 0.2)
    return with_cases(pd.DataFrame({"Report": notes, "age": rng.normal(60, 9, count), "label": labels.astype(int)}))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    words = sorted(set(re.findall(r"\w+|\.", " ".join([*ROUTINE, STATED, DENIED]).lower())))
    vocabulary = {word: place for place, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=16, **sizes)
    transformers.BertModel(config).save_pretrained(folder := tmp_path_factory.mktemp("encoder"))
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


def inputs_with(folder, **settings):
    note = {"kind": "text", "column": "Report", "encoder": f"local-dir:{folder}"}
    return {"note": note | settings, "age": {"kind": "number"}}


@pytest.fixture(scope="module")
def trained(encoder, tmp_path_factory):
    """The encoder's folder is gone by the time that the model is used."""
    folder = tmp_path_factory.mktemp("ward")
    study, table = study_of(folder, inputs_with(shutil.copytree(encoder, folder / "bert"))), patients(400, 0)
    table.loc[:9, "Report"] += f" Seen by {RARE}."
    table.loc[33, "Report"] += f"\r\n{ROUTINE[0]}" * 7000  # past what Python's CSV reader takes by default
    table.loc[10:29, "Report"] = ["", "-"] * 10
    cohort = cohort_of(study, table)
    model = train(cohort, study)
    shutil.rmtree(folder / "bert")
    return study, table, cohort, *stored_and_served(study, cohort, model)


def test_features_are_those_of_the_library_s_own_pass(encoder):
    tokens = transformers.AutoTokenizer.from_pretrained(encoder)(
        [STATED, ROUTINE[0]], padding=True, return_tensors="pt"
    )
    states = transformers.AutoModel.from_pretrained(encoder)(**tokens)[0].detach()
    vectors = torch.nn.functional.normalize((states * tokens["attention_mask"][..., None]).sum(1))
    features = NoteEncoder.loaded(str(encoder))([f"{STATED}\n{ROUTINE[0]}"])[0]
    assert features.tolist() == pytest.approx([*vectors.amax(0).tolist(), *(-vectors).amax(0).tolist()], abs=1e-5)


@pytest.mark.parametrize("start", ["The heart is stable. " * 500, "heart " * 50])
def test_the_end_of_a_long_note_or_sentence_counts(encoder, start):
    features = NoteEncoder.loaded(str(encoder))([start + "effusion", start + "tube"])
    assert not torch.allclose(features[0], features[1], atol=1e-4)


def test_each_distinct_note_is_encoded_once_even_when_the_vocabulary_changes(encoder, tmp_path, monkeypatch):
    seen, forward = [], NoteEncoder.forward
    monkeypatch.setattr(NoteEncoder, "forward", lambda self, notes: (seen.extend(notes), forward(self, notes))[1])
    study, table = study_of(tmp_path, inputs_with(encoder)), patients(60, 0)
    table.loc[:9, "Report"] = STATED
    for count in (30, 60):
        records.save(cohort_of(study, table[:count]), tmp_path / f"cohort-{count}")
        cohort = records.load(Cohort, tmp_path / f"cohort-{count}")
        cached = encode_frozen(cohort.pixels, cohort.inputs, cache=tmp_path)
    assert sorted(seen) == sorted(set(table["Report"]))
    assert np.allclose(cached.values["note"], encode_frozen(cohort.pixels, cohort.inputs).values["note"], atol=1e-5)


def test_the_shared_model_scores_by_itself_and_holds_no_word_of_a_small_group(trained):
    study, _, cohort, audit, served = trained
    new = patients(200, 1)
    new.loc[:9, "Report"] += f" Seen by {RARE}."
    scores = answer(served, new)
    assert cohort.missing[:, 0].sum() == 20
    assert roc_auc_score(new["Report"].str.contains(STATED), scores["model_output"]) > 0.97
    assert not scores["out_of_range"].any()
    assert not terms(RARE) & set(audit.model.fitted.inputs["note"].vocabulary)
    assert not any(RARE.lower().encode() in file.read_bytes().lower() for file in (study.source / "model").glob("*.*"))


def test_a_fault_stays_with_its_row_and_text_is_never_a_path(trained):
    study, _, _, _, served = trained
    (study.source / "note.txt").write_text(STATED)
    notes = [STATED, "heart " * 40_000, None, str(study.source / "note.txt"), str(study.source / "nope.txt")]
    scores = answer(served, pd.DataFrame({"note": notes, "age": 60}))
    assert scores["missing"].tolist() == ["", "note", "note", "", ""]
    assert "200,000 characters" in scores["problem"][1]
    assert scores["out_of_range"][3] and "few familiar words" in scores["caution"][3]
    assert scores["model_output"][3] == pytest.approx(scores["model_output"][4])


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_batch_of_other_texts_is_found(trained, is_wrong):
    study, _, _, audit, served = trained
    new = patients(60, 2)
    if is_wrong:
        new["Report"] = simulated_reports(60, 0)["note"]
    encoded = served.encode(new_patients(study, audit.model.fitted, new))
    assert batch_shifts(served.model, encoded).loc["note", "shifted"] == is_wrong


def test_the_card_marks_the_telling_sentence_even_if_it_is_repeated(trained, tmp_path):
    study, _, _, audit, _ = trained
    new = patients(12, 3)
    new.loc[0, "Report"] = f"{STATED} {' '.join(ROUTINE[:4])} {STATED}"
    new.loc[1, "Report"] = "<b>The</b> heart is stable."
    scores = score_cohort(audit, new_patients(study, audit.model.fitted, new))
    passages = scores.cards.passages
    assert (passages.loc[passages["text"] == STATED, "mark"] == 1).all()
    assert (passages.loc[passages["text"] == DENIED, "mark"] == -1).all()
    assert passages.loc[passages["text"].isin(ROUTINE), "mark"].abs().mean() < 0.15
    with chromium() as browser:
        page = browser.new_page()
        page.goto(scores.page().save(tmp_path / "page.html").as_uri())
        page.get_by_role("button", name="case-0", exact=True).click()
        assert page.locator(".passages mark.raises").all_inner_texts() == [f"▲ {STATED}"] * 2
        page.keyboard.press("Escape")
        page.get_by_role("button", name="case-1", exact=True).click()
        assert "<b>The</b> heart" in page.locator(".passages").inner_text()


@pytest.mark.parametrize("leak", ["none", "many words", "one word"])
def test_a_note_that_gives_the_label_away_is_a_warning(encoder, tmp_path, leak):
    table = patients(500, 4)
    ill = table.index[table["label"] == 1]
    if leak == "many words":
        table.loc[ill, "Report"] += np.resize([" Died.", " Expired.", " Deceased.", " Autopsy.", " Coroner."], len(ill))
    if leak == "one word":
        table.loc[ill[::3], "Report"] += " Expired."
    chapter = cohort_chapter(cohort_of(study_of(tmp_path, inputs_with(encoder)), table))
    warnings = [finding for finding in chapter.findings if finding.warning == "leak"]
    assert [finding.about for finding in warnings] == ([] if leak == "none" else ["note"])
    assert not any("xpired" in finding.text for finding in warnings)


def test_a_changed_note_is_news_and_another_order_of_rows_is_not(trained):
    study, table, cohort, _, _ = trained
    reordered = cohort_of(study, table[::-1])
    assert (material_of(study, reordered), reordered.inputs) == (material_of(study, cohort), cohort.inputs)
    changed = table.assign(Report=table["Report"].mask(table.index == 50, DENIED))
    assert material_of(study, cohort_of(study, changed)) != material_of(study, cohort)


def test_an_encoder_with_code_or_without_its_parts_is_refused(encoder, tmp_path):
    for part, cause in (("tokenizer.json", "tokenizer"), ("model.safetensors", "could not be read")):
        folder = shutil.copytree(encoder, tmp_path / part, ignore=shutil.ignore_patterns(part))
        with pytest.raises(InputError, match=cause):
            NoteEncoder.loaded(str(folder))
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    spec = TextInput(kind="text", encoder=str(folder))
    with pytest.raises(InputError, match="code of its own"):
        spec.check_encoder("note")
    assert folder / "own.py" in spec.encoder_files()
    assert not (tmp_path / "ran").exists()


class Reader(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        self.bert, self.head = (
            transformers.BertModel(transformers.BertConfig(vocab_size=30, **sizes)),
            torch.nn.Linear(9, 1),
        )

    def forward(self, note, age):
        states = self.bert(input_ids=note, attention_mask=note != 0)[0]
        return self.head(torch.cat([states.amax(1), age / 100], 1))


def test_an_own_model_gets_token_ids_and_a_model_file_is_refused(encoder, tmp_path):
    torch.manual_seed(0)
    torch.save((net := Reader().eval()).state_dict(), tmp_path / "net.pt")
    model = {"factory": f"{__file__}:Reader", "weights": tmp_path / "net.pt", "output": "logits"}
    study, table = study_of(tmp_path, inputs_with(encoder, tokens=34), model=model), patients(150, 0)
    table.loc[0, "Report"] = STATED
    cohort = cohort_of(study, table)
    audit, served = stored_and_served(study, cohort, adopt(cohort, study))
    options = {"padding": "max_length", "truncation": True, "max_length": 34, "return_tensors": "pt"}
    ids = transformers.AutoTokenizer.from_pretrained(encoder)(table["Report"][:5].tolist(), **options)["input_ids"]
    own = net(ids, torch.tensor(table[["age"]][:5].to_numpy()).float())[:, 0].sigmoid().tolist()
    assert answer(served, table[:5])["model_output"].tolist() == pytest.approx(own, abs=1e-5)
    assert score_cohort(audit, cohort.take([0])).cards.passages["text"].tolist() == [STATED]

    with pytest.raises(ValueError, match=r"inputs\.note\.tokens"):
        study_of(tmp_path, inputs_with(encoder), model=model)
    with pytest.raises(ValueError, match="a model file cannot take"):
        study_of(tmp_path, inputs_with(encoder), model={"file": "model.skops"})
