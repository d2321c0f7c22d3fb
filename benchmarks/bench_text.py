"""Notes against TF-IDF with logistic regression, and ready-made features against a linear probe.

The features of a note were chosen on the simulation and on `SEEN` alone, and never on `UNSEEN`.
"""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import Result, show
from benchmarks.radiology_reports import indiana_reports, simulated_reports
from benchmarks.real_tasks import Task, folds_of, held_out_scores
from benchmarks.wrong_inputs import shared_audit
from fusionlens.models import encode_frozen, train
from fusionlens.scoring import Scorer
from fusionlens.sources.decoding import decoded_cohort
from fusionlens.study import Study
from fusionlens.workflows.ingest import read_index

SEEN = ("^normal$", "cardiomegaly", "opacity", "atelectasis")
UNSEEN = ("effusion", "nodule", "granuloma", "degenerative")
_TEXT = {"note": {"kind": "text"}}


def cohort_of(table, inputs, work, known):
    """Of the first `known` rows, three in four train and the others validate. All later rows test."""
    split = np.where(np.arange(len(table)) < known, np.resize(["train"] * 3 + ["validation"], len(table)), "test")
    table = table.assign(patient=np.arange(len(table)), split=split)
    study = Study(name="notes", source=work, data={"kind": "table", "split": "split"}, inputs=inputs)
    rows = read_index(study, work, frame=table[:known])  # so that no test row has a say in the vocabulary
    study = study.model_copy(update={"inputs": rows.inputs})
    return decoded_cohort(read_index(study, work, frame=table), work), study


def peer_auroc(designs, cohort, inverse_penalties):
    """The test AUROC of logistic regression, with the design and the penalty that the validation rows prefer."""
    y = cohort.table["label"].to_numpy()
    fitted, validation, test = map(cohort.rows_of, ("train", "validation", "test"))
    trials = []
    for x in designs:
        for inverse_penalty in inverse_penalties:
            scores = LogisticRegression(C=inverse_penalty, max_iter=300).fit(x[fitted], y[fitted]).decision_function(x)
            trials.append([roc_auc_score(y[rows], scores[rows]) for rows in (validation, test)])
    return max(trials)[1]


def against_tf_idf(what, notes, labels, work, known):
    """A result for each of the `labels`; then the mean share of their test notes that are out of range."""
    cohort, study = cohort_of(pd.DataFrame({"note": notes, "label": next(iter(labels.values()))}), _TEXT, work, known)
    frozen = encode_frozen(cohort.pixels, cohort.inputs, cache=work)
    vectorisers = (TfidfVectorizer(ngram_range=(1, longest), min_df=2, sublinear_tf=True) for longest in (1, 2))
    designs = [one.fit(notes.iloc[cohort.rows_of("train")]).transform(notes) for one in vectorisers]
    refused = []
    for name, label in labels.items():
        task = replace(cohort, table=cohort.table.assign(label=label.to_numpy(int)))
        model = train(task, study, frozen=frozen)
        ours, peer = held_out_scores(model, task, frozen)[0], peer_auroc(designs, task, (0.3, 3, 30, 300))
        measured = f"{ours:.3f} against {peer:.3f}"
        yield Result(f"AUROC: {what}, {name}, {known:,} patients", measured, "at most 0.02 less", ours >= peer - 0.02)
        scorer = Scorer(shared_audit(study, task, model, frozen))
        test = task.take(task.rows_of("test"))
        out_of_range = scorer.predict(scorer.encode(test, frozen))[0]["out_of_range"]
        refused.append(out_of_range.groupby(test.table["label"]).mean())
    negative, positive = np.mean(refused, 0)
    yield Result(f"Out of range: {what}, {known:,} patients", f"{negative:.1%} of negative, {positive:.1%} of positive")


def against_probe(data, work):
    """DenseNet's 1,024 features of the NIH films, as the columns of a table."""
    films, _, frozen = Task("chestxray14").load(data, work)
    ((name, features),) = frozen.values.items()
    table = pd.DataFrame(features[films.table[name]]).add_prefix("vd_").assign(label=films.table["label"])
    whole, study = cohort_of(table, {"film": {"kind": "embedding", "columns": "vd_*"}}, work, len(table))
    whole = replace(whole, table=whole.table.assign(patient=films.table["patient"]))
    frozen = encode_frozen(whole.pixels, whole.inputs)
    for patients in (300, None):
        areas = []
        for fold in folds_of(whole, patients):
            x = whole.pixels["film"][fold.table["film"]]
            peer = peer_auroc(
                [StandardScaler().fit(x[fold.rows_of("train")]).transform(x)], fold, np.logspace(-4, 0, 5)
            )
            areas.append([held_out_scores(train(fold, study, frozen=frozen), fold, frozen)[0], peer])
        ours, peer = np.mean(areas, 0)
        yield Result(f"AUROC: NIH features, {patients or 'all'} patients", f"{ours:.3f} against {peer:.3f}")


def main(work=None):
    with TemporaryDirectory() as scratch:
        work = Path(work or scratch)
        simulated = simulated_reports(2000, 1)
        for known in (400, 1200):
            yield from against_tf_idf("simulated", simulated["note"], {"effusion": simulated["label"]}, work, known)
        reports = indiana_reports().sample(frac=1, random_state=0)
        reports = reports[(reports["findings"] + reports["impression"]).str.contains(r"\w")].reset_index()
        notes = reports["findings"] + "\n\n" + reports["impression"]
        labels = {finding.strip("^$"): reports["codes"].str.contains(finding) for finding in (*SEEN, *UNSEEN)}
        for known in (600, 2400):
            yield from against_tf_idf("Open-i", notes, labels, work, known)
        if data := os.environ.get("FUSIONLENS_TEST_DATA"):
            yield from against_probe(Path(data), work)


if __name__ == "__main__":
    show(main())
