import numpy as np
import pytest
import torch

from fusionlens.models import encode_frozen, train
from fusionlens.scoring.scores import score_cohort
from tests.inputs.studies import cohort_of, stored_and_served, study_of
from tests.inputs.test_text import STATED, encoder, inputs_with, patients  # noqa: F401 - `encoder` is a fixture

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_notes_are_encoded_as_on_the_cpu_and_their_cards_are_marked(encoder, tmp_path):  # noqa: F811
    study = study_of(tmp_path, inputs_with(encoder))
    cohort = cohort_of(study, patients(400, 0))
    on_gpu, on_cpu = (encode_frozen(cohort.pixels, cohort.inputs, accelerator=place) for place in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu.values["note"], on_cpu.values["note"], atol=1e-4)
    audit, _ = stored_and_served(study, cohort, train(cohort, study, frozen=on_gpu))
    passages = score_cohort(audit, cohort.take(np.arange(20))).cards.passages
    assert passages.loc[passages["text"] == STATED, "mark"].mean() > 0.8
