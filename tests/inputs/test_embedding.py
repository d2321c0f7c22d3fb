"""Ready-made features, from columns and from files."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fusionlens.auditing.characteristics import characteristics
from fusionlens.errors import InputError
from fusionlens.models import adopt, train
from fusionlens.retraining.material import material_of
from fusionlens.scoring.drift import measure_drift
from fusionlens.scoring.serving import answer
from fusionlens.scoring.shifts import batch_shifts
from fusionlens.storage.fingerprints import listing
from fusionlens.workflows.ingest import source_of
from tests.inputs.studies import cohort_of, new_patients, stored_and_served, study_of, with_cases
from tests.models.files.clinic import as_skops

COLUMNS = [f"vd_{place}" for place in range(48)]
IN_COLUMNS = {"film": {"kind": "embedding", "columns": "vd_*"}, "age": {"kind": "number"}}
IN_FILES = IN_COLUMNS | {"film": {"kind": "embedding", "path": "{id}.npy"}}


def patients(count, seed):
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(count, 5))
    vectors = causes @ np.random.default_rng(0).normal(size=(5, 48)) + rng.normal(size=(count, 48))
    table = pd.DataFrame(vectors.astype(np.float32), columns=COLUMNS)
    labels = rng.random(count) < expit(2 * causes[:, 0])
    return with_cases(table.assign(age=rng.normal(60, 9, count), label=labels.astype(int)))


def save_files(folder, table):
    for name, vector in zip(table["id"], table[COLUMNS].to_numpy(), strict=True):
        np.save(folder / f"{name}.npy", vector[None].astype(np.float64))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    study, table = study_of(tmp_path_factory.mktemp("ward"), IN_COLUMNS), patients(400, 1)
    table.loc[:19, COLUMNS] = np.nan
    cohort = cohort_of(study, table)
    return study, table, cohort, *stored_and_served(study, cohort, train(cohort, study))


def test_the_default_model_matches_a_tuned_linear_probe_and_lists_no_column(trained):
    _, table, cohort, _, served = trained
    fitted, new = table.dropna().query("split == 'train'"), patients(400, 2)
    probes = [LogisticRegression(C=C).fit(fitted[COLUMNS], fitted["label"]) for C in (0.001, 0.01, 0.1)]
    ours = roc_auc_score(new["label"], answer(served, new)["model_output"])
    assert ours > max(roc_auc_score(new["label"], probe.decision_function(new[COLUMNS])) for probe in probes) - 0.02
    assert cohort.missing[:, 0].sum() == 20
    assert "vd_" not in characteristics(cohort).to_string()


def test_files_columns_and_decimal_commas_give_the_same_vectors(tmp_path):
    table = patients(20, 1)
    save_files(tmp_path, table)
    with_commas = table.assign(**{name: table[name].map(repr).str.replace(".", ",") for name in COLUMNS})
    for inputs, cases in ((IN_FILES, table), (IN_COLUMNS, table), (IN_COLUMNS, with_commas)):
        cohort = cohort_of(study_of(tmp_path, inputs), cases)
        assert np.array_equal(cohort.pixels["film"][cohort.table["film"]], table[COLUMNS])


def test_a_request_holds_columns_or_lists_and_a_fault_stays_with_its_row(trained):
    study, _, _, audit, served = trained
    new = patients(5, 3)
    new.loc[1, "vd_7"] = np.nan
    new.loc[2, COLUMNS] = np.nan
    new.loc[3, COLUMNS] *= 10
    scores = served.score(new_patients(study, audit.model.fitted, new))
    assert scores["missing"].tolist() == ["", "film", "film", "", ""]
    assert ["columns of 'film'" in problem for problem in scores["problem"]] == [False, True, False, False, False]
    assert scores["out_of_range"].tolist() == [False, False, False, True, False]
    for request in (new, new[["age"]].assign(film=new[COLUMNS].to_numpy().tolist())):
        assert answer(served, request)["model_output"].tolist() == pytest.approx(scores["model_output"].tolist())
    with pytest.raises(InputError, match="takes 48 numbers; row 1 has 2"):
        answer(served, pd.DataFrame({"film": [[1, 2]]}))


def test_messages_on_lacking_columns_name_only_some(trained):
    study, _, _, audit, _ = trained
    without = patients(5, 3).drop(columns=COLUMNS)
    new = new_patients(study, audit.model.fitted, without)
    assert new.missing[:, 0].all() and len(new.notes) == 1 and "and 28 more" in new.notes[0]
    with pytest.raises(InputError, match="and 28 more"):
        cohort_of(study.model_copy(update={"inputs": audit.model.fitted.inputs}), without)


@pytest.mark.parametrize("shift", [0, 1.5])
def test_a_shifted_batch_is_found_and_an_ordinary_one_is_not(trained, shift):
    study, _, _, audit, served = trained
    new = patients(150, 4)
    new[COLUMNS] += shift
    new.loc[:7, COLUMNS] = np.nan  # as many as in training
    encoded = served.encode(new_patients(study, audit.model.fitted, new))
    assert batch_shifts(served.model, encoded).loc["film", "shifted"] == bool(shift)
    assert measure_drift(audit.model.fitted, audit.reference, encoded).loc["film", "shifted"] == bool(shift)


def test_a_changed_number_is_news_and_another_order_of_rows_is_not(trained):
    study, table, cohort, _, _ = trained
    assert material_of(study, cohort_of(study, table[::-1])) == material_of(study, cohort)
    assert material_of(study, cohort_of(study, table.assign(vd_3=table["vd_3"] + 1))) != material_of(study, cohort)
    with pytest.raises(InputError, match=r"Row 32 of .*columns of 'film', such as 'vd_5'"):
        cohort_of(study, table.assign(vd_5=table["vd_5"].drop(30)))


def test_a_changed_file_is_noticed(tmp_path):
    study, table = study_of(tmp_path, IN_FILES), patients(20, 1)
    save_files(tmp_path, table)
    before = material_of(study, cohort_of(study, table)), listing(source_of(study).files(study))
    np.save(tmp_path / "case-3.npy", np.ones(48))
    assert listing(source_of(study).files(study)) != before[1]
    assert material_of(study, cohort_of(study, table)) != before[0]


class _Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_a_bad_file_is_named_and_no_pickle_is_opened(tmp_path):
    study, table = study_of(tmp_path, IN_FILES), patients(100, 1)
    save_files(tmp_path, table)
    cohort = cohort_of(study, table)
    audit, served = stored_and_served(study, cohort, train(cohort, study))
    vectors = table[COLUMNS].to_numpy().tolist()
    sent = answer(served, table.assign(film=vectors)[:8])
    with pytest.raises(InputError, match="never read as a path"):
        answer(served, table.assign(film=str(tmp_path / "case-0.npy")))

    np.save(tmp_path / "case-0.npy", np.array([_Trap(tmp_path / "opened")] * 48))
    (tmp_path / "case-1.npy").write_bytes(pickle.dumps(_Trap(tmp_path / "opened")))
    for row, array in enumerate([np.ones(47), np.ones((2, 24)), np.full(48, np.nan), np.ones(10_000)], 2):
        np.save(tmp_path / f"case-{row}.npy", array)
    (tmp_path / "case-6.npy").write_bytes(b"")
    scores = served.score(new_patients(study, audit.model.fitted, table[:8]))
    causes = ["no pickle", "no pickle", "47 numbers", "(2, 24)", "NaN", "limit is 8,192", "no whole", ""]
    assert all(cause in problem for cause, problem in zip(causes, scores["problem"], strict=True))
    assert scores["model_output"][7] == pytest.approx(sent["model_output"][7])
    with pytest.raises(InputError, match="One vector of input 'film' cannot be read"):
        cohort_of(study, table)
    assert not (tmp_path / "opened").exists()


class Probe(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.branch, self.head = torch.nn.Linear(48, 3), torch.nn.Linear(4, 1)

    def forward(self, film, age):
        return self.head(torch.cat([self.branch(film).relu(), age], 1))


@pytest.mark.parametrize("sort", ["module", "file with names", "file without names"])
def test_an_own_model_gets_the_numbers_as_they_are(sort, tmp_path):
    table = patients(200, 1)
    x = table[["age", *COLUMNS[::-1]]] if sort == "file with names" else table[[*COLUMNS, "age"]].to_numpy()
    if sort == "module":
        torch.manual_seed(0)
        torch.save((net := Probe()).state_dict(), tmp_path / "net.pt")
        model = {"factory": f"{__file__}:Probe", "weights": tmp_path / "net.pt", "output": "logits"}
        own = net(*torch.tensor(x).float().split(48, 1))[:, 0].sigmoid().detach().numpy()
    else:
        regression = LogisticRegression(C=0.01).fit(x, table["label"])
        columns = [] if sort == "file with names" else ["film", "age"]
        model, own = {"file": as_skops(regression, tmp_path), "columns": columns}, regression.predict_proba(x)[:, 1]
    study = study_of(tmp_path, IN_COLUMNS, model=model)
    cohort = cohort_of(study, table)
    _, served = stored_and_served(study, cohort, adopt(cohort, study))
    assert answer(served, table[:9])["model_output"].tolist() == pytest.approx(own[:9], abs=1e-5)
