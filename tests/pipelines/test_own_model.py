import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from sklearn.metrics import roc_auc_score

from tests.cohorts import toy
from tests.own_models import CodeNet

pytestmark = pytest.mark.usefixtures("undrawn")


def test_a_trained_model_is_audited_on_its_held_out_patients_and_scores_new_ones(kedro, tmp_path):
    cohort, net = toy(200)[0], CodeNet()
    table = cohort.table.assign(scan=cohort.table["id"] + ".png")
    for folder in ("studies", "source"):
        (tmp_path / folder).mkdir()
    for name, pixels in zip(table["scan"], cohort.pixels["scan"], strict=True):
        Image.fromarray(pixels[0]).save(tmp_path / "source" / name)
    table.to_csv(tmp_path / "source" / "cases.csv", index=False)
    torch.save(net.state_dict(), tmp_path / "net.pt")
    prepared = {"age": {"mean": 50, "std": 10, "flat": True}, "sex": {"levels": ["M", "F"], "encoding": "code"}}
    study = {
        "source": str(tmp_path / "source"),
        "data": {"kind": "table"},
        "inputs": {"scan": {"kind": "image", "size": 16}, "age": {"kind": "number"}, "sex": {"kind": "category"}},
        "model": {
            "factory": "tests.own_models:CodeNet",
            "weights": str(tmp_path / "net.pt"),
            "preprocessing": prepared,
            "output": "logits",  # untrained, its two outputs could pass for independent findings
        },
    }
    (tmp_path / "studies" / "mine.yml").write_text(yaml.safe_dump(study))
    age, female = torch.tensor((table["age"] - 50) / 10).float(), torch.tensor(table["sex"] == "F").long()
    wanted = net(torch.tensor(cohort.pixels["scan"]) / 255, age, female).softmax(1)[:, 1].detach().numpy()

    with pytest.raises(ValueError, match="which patients that model was trained on"):
        kedro("rcc", study="mine")
    run = kedro("rcc", study="mine", data={"split": "split"})
    unseen = (table["split"] != "train").to_numpy()
    assert (run.summary["model"]["folds"], run.summary["model"]["test_rows"]) == (5, unseen.sum())
    assert not {"baselines", "stability"} & run.summary.keys()
    assert run.summary["model"]["auroc"] == pytest.approx(roc_auc_score(table["label"][unseen], wanted[unseen]))

    (tmp_path / "net.pt").unlink()
    kedro("score", study="mine", new=tmp_path / "source")
    scores = pd.read_csv(run.data / "07_model_output" / "mine" / "scores.csv").set_index("id").loc[table["id"]]
    assert scores["model_output"].to_numpy() == pytest.approx(wanted, abs=1e-5)
