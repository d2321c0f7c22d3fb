"""The shared folder of a model file describes no small group, and the model scores all the same."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from fusionlens.auditing.answers import Answers
from fusionlens.auditing.stored import StoredAudit
from fusionlens.errors import InputError
from fusionlens.models import adopt
from fusionlens.storage import records
from tests.models.files.clinic import TABLE, X, as_skops, cohort_of, fitted, pipeline, probabilities, study_of


def stored(file, table=TABLE):
    """The folder of an audit without answers, and the cohort."""
    study = study_of(file)
    cohort = cohort_of(study, table)
    model = adopt(cohort, study)
    records.save(StoredAudit.of(study, cohort, model, model.encode(cohort), Answers()), file.parent / "audit")
    return file.parent / "audit", cohort


def shared_bytes(audit):
    return b"".join(file.read_bytes() for file in (audit / "model").iterdir())


def test_a_model_of_weights_alone_is_shared_whole(tmp_path):
    model = fitted(pipeline(LogisticRegression()))
    audit, cohort = stored(file := as_skops(model, tmp_path))
    file.unlink()
    served = StoredAudit.load_shared(audit / "model").model.fitted
    np.testing.assert_allclose(probabilities(served, cohort), model.predict_proba(X)[:, 1])
    assert served.extras() == {"skops"}


@pytest.mark.parametrize(
    ("classifier", "ward", "cause"),
    [
        (KNeighborsClassifier(), "north", "keeps training rows"),
        (SVC(), "north", "keeps training rows"),
        (RandomForestClassifier(3), "north", "in a leaf"),
        (LogisticRegression(), "isolation", "a value of 'ward'"),
    ],
)
def test_a_model_that_describes_single_patients_stays_with_the_patient_data(classifier, ward, cause, tmp_path):
    table = TABLE.assign(ward=TABLE["ward"].mask(TABLE.index < 3, ward))
    model = fitted(pipeline(classifier), table[X.columns])
    audit, cohort = stored(file := as_skops(model, tmp_path), table)
    assert file.read_bytes() not in shared_bytes(audit) and b"isolation" not in shared_bytes(audit)

    served = probabilities(StoredAudit.load_shared(audit / "model").model.fitted, cohort)
    as_skops(fitted(pipeline(LogisticRegression(C=2))), tmp_path)
    with pytest.raises(InputError, match=f"{cause}.*Put the file that was audited"):
        StoredAudit.load_shared(audit / "model").model.fitted.encode(cohort)
    np.testing.assert_array_equal(probabilities(StoredAudit.load(audit).model.fitted, cohort), served)
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(served, model.predict_proba(table)[:, 1], atol=1e-12)


def test_a_rare_code_that_the_model_takes_as_a_number_is_scored_but_not_shared(tmp_path):
    table = TABLE.assign(stage=TABLE["stage"].mask(TABLE.index < 3, 4242))
    model = fitted(
        pipeline(LogisticRegression(), ["sex", "ward"], ["Age (years)", "lactate", "stage"]), table[X.columns]
    )
    audit, cohort = stored(as_skops(model, tmp_path), table)
    own = model.predict_proba(table)[:, 1]
    np.testing.assert_allclose(probabilities(StoredAudit.load(audit).model.fitted, cohort), own)
    served = StoredAudit.load_shared(audit / "model").model.fitted
    np.testing.assert_allclose(probabilities(served, cohort)[3:], own[3:])
    assert served.encode(cohort).table["problem"][:3].str.contains("4242").all()
    assert b'"4242"' not in shared_bytes(audit)
