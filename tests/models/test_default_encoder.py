import pytest

from fusionlens.inputs import ImageInput
from fusionlens.study import Study

BACKBONE = ("densenet121.tv_in1k", True)


def chosen(image, training=None):
    inputs = {"scan": {"kind": "image", **image}}
    return Study(name="ward", data={"kind": "table"}, inputs=inputs, training=training or {}).inputs["scan"]


@pytest.mark.parametrize(
    ("image", "training", "expected"),
    [
        ({}, {}, BACKBONE),
        ({"frozen": True, "size": 64}, {"accelerator": "cpu"}, BACKBONE),
        ({"size": 28}, {}, ("small_cnn", False)),
        ({"frozen": False}, {}, ("small_cnn", False)),
        ({"pretrained": False}, {}, ("small_cnn", False)),
        ({"encoder": "small_cnn"}, {}, ("small_cnn", False)),
        ({"encoder": "resnet50"}, {}, ("resnet50", False)),
        ({}, {"patience": 10}, ("small_cnn", False)),
    ],
)
def test_only_a_large_image_that_asks_for_nothing_else_gets_the_backbone(image, training, expected):
    spec = chosen(image, training)
    assert (spec.encoder, spec.frozen) == expected


def test_the_choice_is_stored_but_is_no_change_of_settings():
    spec = chosen({"channels": 3})
    stored = ImageInput.model_validate(spec.model_dump(mode="json"))
    assert (stored.encoder, stored.frozen) == BACKBONE
    assert spec.model_dump(exclude_defaults=True) == {"kind": "image", "channels": 3}
