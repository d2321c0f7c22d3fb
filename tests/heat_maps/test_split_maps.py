import warnings
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import fusionlens as fl
from fusionlens.errors import InputError
from tests.heat_maps.spots import HEIGHT, ROWS, WIDTH, Fused, detector, hits, loader_of, pooled, spotted, table

PIXELS, MASKS = spotted()
LOADER = loader_of(PIXELS, table())


def maps_of(model, loader=LOADER, name="xray", **options):
    """The maps, once they are seen to add up to the Shapley values."""
    split = fl.split_model(model, loader=loader, output=options.pop("output", "logits"), **options)
    found = split.heat_maps(loader, name)
    np.testing.assert_allclose(found.maps.sum((1, 2)), fl.shapley(split.head, split.z).values[name], atol=1e-5)
    return found


def normalised(pixels):
    """The spot's feature dominates the vector, so the true gradient has the wrong sign."""
    features = pooled(pixels)
    vector = torch.cat([features[:, :1], torch.tensor([0.1, -0.1]).expand(len(pixels), 2)], 1)
    return functional.layer_norm(vector, (3,), torch.ones(3), torch.zeros(3))[:, :2]


def test_a_finding_that_dominates_a_layer_norm_keeps_its_evidence():
    found = maps_of(Fused(normalised, lambda z: z[:, 0] + 0.5 * z[:, 1]))
    assert hits(found.maps, MASKS)[1::2].all()


def without_gradients(pixels):
    with torch.no_grad():
        return pooled(pixels).detach()


def in_inference_mode(pixels):
    with torch.inference_mode():
        features = pooled(pixels)
    return features.clone()


def in_place(pixels):
    planes = detector(pixels)
    planes.mul_(96)
    return planes.mean((2, 3))


def as_tokens(pixels):
    return 96 * functional.linear(detector(pixels).flatten(2).transpose(1, 2), torch.eye(2)).mean(1)


def by_attention(pixels, place=0):
    """A class token, before or after the patches, that attends to all of them alike."""
    parts = [detector(pixels).flatten(2).transpose(1, 2)]
    parts.insert(place, torch.zeros(len(pixels), 1, 2))
    tokens = torch.cat(parts, 1)
    values = functional.linear(tokens, torch.eye(2))[:, None]
    tokens = tokens + functional.scaled_dot_product_attention(0 * values, 0 * values, values)[:, 0]
    return 97 * tokens[:, -place]


ENCODERS = {
    "pooled": pooled,
    "max-pooled": lambda pixels: functional.adaptive_max_pool2d(detector(pixels), 1).flatten(1),
    "flattened": lambda pixels: detector(pixels).flatten(1) @ torch.ones(192, 2),
    "without gradients": without_gradients,
    "in inference mode": in_inference_mode,
    "in place": in_place,
    "cropped": lambda pixels: pooled(pixels[..., 4:, 8:]),
    "padded": lambda pixels: pooled(functional.pad(pixels, (16, 0, 8, 0))),
    "mirrored": lambda pixels: pooled(pixels.flip(3)),
    "both ways": lambda pixels: (pooled(pixels) + pooled(pixels.flip(-2, -1))) / 2,
    "enlarged": lambda pixels: pooled(functional.interpolate(pixels, scale_factor=2)),
    "with padded windows": lambda pixels: 96 * detector(pixels, size=4, padding=8).mean((2, 3)),
    "tokens": as_tokens,
    "class token first": by_attention,
    "class token last": lambda pixels: by_attention(pixels, place=1),
}


@pytest.mark.parametrize("encoder", ENCODERS)
def test_the_peak_is_on_the_spot(encoder, caplog):
    found = maps_of(Fused(ENCODERS[encoder]))
    assert found.maps.shape == (ROWS, HEIGHT, WIDTH)
    assert hits(found.maps, MASKS)[1::2].all()
    assert "hiding squares" not in caplog.text


def test_a_spot_that_lowers_the_risk_is_negative():
    found = maps_of(Fused(combine=lambda z: z[:, 2] - 3 * z[:, 0]))
    assert hits(-found.maps, MASKS)[1::2].all()
    assert found.colours(1)[MASKS[1]].min(0)[2] > 100  # blue


def test_a_map_is_the_class_activation_map_in_the_units_of_the_contribution():
    found = maps_of(Fused(combine=lambda z: 0.4 * z[:, 0]))
    planes = 0.4 * 96 * detector(PIXELS)[:, 0].numpy()
    changes = planes.mean((1, 2)) - planes.mean()
    expected = (planes - planes.mean()) / 96 * (found.contributions / changes)[:, None, None]
    halves = found.maps.reshape(ROWS, 1, HEIGHT, 2, -1).sum((1, 2, 4))
    away_from_the_middle = ~MASKS[:, :, WIDTH // 2 - 8 : WIDTH // 2 + 8].any((1, 2))
    expected_halves = expected.reshape(ROWS, 8, 2, -1).sum((1, 3))
    assert away_from_the_middle[1::2].any()
    np.testing.assert_allclose(halves[away_from_the_middle], expected_halves[away_from_the_middle], atol=1e-3)


def test_an_all_but_ignored_image_is_blank_and_a_used_one_is_not():
    ignored = maps_of(Fused(combine=lambda z: 1e-4 * z[:, 0] + z[:, 2]))
    assert max(ignored.colours(row)[..., 3].max() for row in range(ROWS)) <= 2
    assert maps_of(Fused()).colours(1)[..., 3].max() > 150


def test_an_image_that_is_never_read_has_empty_maps():
    assert not maps_of(Fused(lambda pixels: torch.ones(len(pixels), 2))).maps.any()


def test_the_other_inputs_keep_their_values():
    """The table says whether a spot raises or lowers the risk. At its mean, the spot would count for nothing."""
    signs = torch.tensor([1.0, 1, -1, -1] * 3)[:, None].repeat(1, 2)
    found = maps_of(Fused(combine=lambda z: 3 * z[:, 0] * z[:, 2]), loader_of(PIXELS, signs))
    assert hits(found.maps * signs[:, :1, None].numpy(), MASKS)[1::2].all()


def test_a_saturated_head_still_shows_the_spot():
    found = maps_of(Fused(combine=lambda z: 6 * z[:, 0].clamp(max=0.6) + z[:, 2]))
    assert hits(found.maps, MASKS)[1::2].all()


def test_with_more_classes_the_predicted_one_is_explained():
    found = maps_of(Fused(combine=lambda z: torch.stack([0 * z[:, 2], 0 * z[:, 2] + 1, 5 * z[:, 0]], 1)))
    assert found.explained.tolist() == [1, 2] * (ROWS // 2)
    assert hits(found.maps, MASKS)[1::2].all()


class TwoViews(nn.Module):
    def __init__(self, stacked):
        super().__init__()
        self.stacked = stacked

    def forward(self, front, side):
        if self.stacked:
            return pooled(torch.cat([front, side], 1).sum(1, keepdim=True))[:, 0]
        return pooled(front)[:, 0] + 2 * pooled(side)[:, 0]


@pytest.mark.parametrize("stacked", [False, True])
def test_each_of_two_images_has_its_own_map(stacked):
    side, side_masks = spotted(seed=1)
    for name, masks in {"front": MASKS, "side": side_masks}.items():
        maps = maps_of(TwoViews(stacked), loader_of(PIXELS, side), name).maps
        near = functional.max_pool2d(torch.tensor(masks).float(), 5, 1, 2).numpy() > 0  # hidden squares are coarser
        assert hits(maps, near if stacked else masks)[1::2].all()


class EarlyFusion(nn.Module):
    def forward(self, xray, table):
        planes = detector(xray).repeat(1, 48, 1, 1) * (1 + table[:, :1, None, None].abs())
        return (200 * planes.relu().mean((1, 2, 3)) - 1).sigmoid()


@pytest.mark.parametrize("whole", [False, True])
def test_a_wide_or_whole_model(whole, caplog):
    assert hits(maps_of(EarlyFusion(), whole=whole, output="probabilities").maps, MASKS)[1::2].all()
    assert "hiding squares" not in caplog.text


def test_pictures_in_other_layouts_and_inputs_under_other_names():
    expected = maps_of(Fused()).maps
    last = maps_of(Fused(lambda pixels: pooled(pixels.permute(0, 3, 1, 2))), loader_of(PIXELS.movedim(1, -1), table()))
    bare = maps_of(Fused(lambda pixels: pooled(pixels[:, None])), loader_of(PIXELS[:, 0], table(), size=1))
    renamed = maps_of(Fused(), name="film", inputs={"film": 2, "age": 1, "sex": 1})
    for found in (last, bare, renamed):
        np.testing.assert_allclose(found.maps, expected, atol=1e-6)


@pytest.mark.parametrize("hidden", ["the model", "its encoder"])
def test_a_model_that_cannot_be_watched_is_mapped_by_occlusion(hidden, caplog):
    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        if hidden == "the model":
            traced = torch.jit.trace(Fused(), LOADER[0][0])
        else:
            traced = Fused(torch.jit.trace(pooled, PIXELS))
    near = functional.max_pool2d(torch.tensor(MASKS).float(), 5, 1, 2).numpy() > 0
    assert hits(maps_of(traced).maps, near)[1::2].all()
    assert "hiding squares" in caplog.text


def test_no_gradient_passes_through_a_pooled_backbone():
    class Unreachable(torch.autograd.Function):
        forward = staticmethod(lambda _, planes: planes.clone())
        backward = staticmethod(lambda *_: pytest.fail("The backbone was differentiated."))

    model = Fused(lambda pixels: pooled(Unreachable.apply(pixels * model.gain)))
    assert hits(maps_of(model).maps, MASKS)[1::2].all()


def test_the_model_is_left_as_it_was_even_after_an_error():
    layers = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = Fused(nn.Sequential(*layers, nn.Dropout()))
    before = deepcopy(model.state_dict())
    split = fl.split_model(model, loader=LOADER, output="logits")
    random_state = torch.get_rng_state()
    with torch.inference_mode():
        split.heat_maps(LOADER, "xray")
    with pytest.raises(RuntimeError):
        split.heat_maps([LOADER[0], ((PIXELS.repeat(1, 3, 1, 1), table()), torch.zeros(ROWS))], "xray")

    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert all(part.training and not part._forward_hooks and not part._forward_pre_hooks for part in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    assert torch.is_grad_enabled() and torch.equal(torch.get_rng_state(), random_state)


def test_the_maps_are_drawn_and_reach_the_report():
    pixels, _ = spotted(60)
    loader = loader_of(pixels, table(60), size=30)
    split = fl.split_model(Fused(), loader=loader)
    found = split.heat_maps(loader, "xray")
    picture, colours = found.plot(pixels, rows=[3]).axes[0].images
    np.testing.assert_array_equal(picture.get_array(), pixels[3, 0])
    np.testing.assert_array_equal(colours.get_array(), found.colours(3))

    summary = fl.audit(split.head, split.encode(loader), heat_maps=found).summary["heat_maps"]["xray"]
    assert summary["positive"]["contribution"] == pytest.approx(found.contributions[1::2].mean())


@pytest.mark.parametrize(
    ("loader", "name", "message"),
    [
        (LOADER, "film", "Unknown input 'film'. The inputs are: xray, table"),
        (LOADER, "table", r"one flat picture a row.*'table' has shape \(2,\)"),
        ([], "xray", "no batch"),
        ([*LOADER, *loader_of(PIXELS[..., :40], table())], "xray", "two sizes"),
    ],
)
def test_wrong_requests(loader, name, message):
    with pytest.raises(InputError, match=message):
        fl.split_model(Fused(), loader=LOADER).heat_maps(loader, name)
