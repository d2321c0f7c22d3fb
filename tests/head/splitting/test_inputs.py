"""What the inputs are, and where they are cut."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import fusionlens as fl
from fusionlens.head import WideHead
from tests.head.splitting.architectures import ARCHITECTURES, Model

RANDOM = torch.Generator().manual_seed(0)
SCAN, TABLE = torch.randn(40, 6, generator=RANDOM), torch.randn(40, 3, generator=RANDOM)
SERIES, STEPS = torch.randn(40, 7, 2, generator=RANDOM), torch.randint(1, 8, (40,), generator=RANDOM)
Y = torch.arange(40) % 2

pytestmark = pytest.mark.filterwarnings("ignore:The model's outputs all lie between")  # as an untrained model's may


def model_of(forward):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        layers = {"cnn": (6, 4), "mlp": (3, 4), "block": (4, 4), "top": (8, 1), "flat": (7, 1), "last": (4, 1)}
        return Model(forward, gru=nn.GRU(2, 4, batch_first=True), **{k: nn.Linear(*v) for k, v in layers.items()})


def batches(*tensors, size=40):
    return [tuple(one[start : start + size] for one in (*tensors, Y)) for start in range(0, 40, size)]


def widths(split):
    return dict(zip(split.head.layout.names, split.head.layout.widths, strict=True))


def film(self, scan, table):
    return self.last(self.block(self.cnn(scan) * self.mlp(table)))


def film_and_concatenation(self, scan, table):
    clinical = self.mlp(table)
    return self.top(torch.cat([self.block(self.cnn(scan) * clinical), clinical], 1))


def concatenation(self, scan, table):
    return self.top(torch.cat([self.cnn(scan), self.mlp(table)], 1))


def raw_table(self, scan, table):
    return self.flat(torch.cat([self.cnn(scan), table], 1))


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize(
    ("forward", "at", "inputs"),
    [
        (film, "last", {"scan": 2, "table": 2}),
        (film, "last", {"picture": 2, "clinical": 2}),
        (film_and_concatenation, "top", {"scan": 4, "table": 4}),
        (concatenation, "top", {"table": 4, "scan": 4}),
        (concatenation, None, {"scan": 5, "table": 3}),
        (concatenation, None, {"scan": 4, "age": 1, "labs": 3}),
    ],
)
def test_widths_that_do_not_keep_the_inputs_apart_are_refused(forward, at, inputs, size):
    with pytest.raises(ValueError, match="do not keep the inputs apart"):
        fl.split_model(model_of(forward), at, batches(SCAN, TABLE, size=size), inputs=inputs)


@pytest.mark.parametrize(
    ("forward", "inputs"),
    [
        (concatenation, {"picture": 4, "clinical": 4}),
        (concatenation, {"everything": 8}),
        (raw_table, {"scan": 4, "age": 1, "labs": 2}),
        (raw_table, {"scan": 4, "table": 1, "labs": 2}),
    ],
)
def test_widths_that_do_are_obeyed(forward, inputs):
    assert widths(fl.split_model(model_of(forward), loader=batches(SCAN, TABLE), inputs=inputs)) == inputs


def test_an_argument_s_own_columns_become_inputs_wherever_it_meets_the_others():
    model = model_of(film)
    model.mlp.weight.data[:, 0] = 0
    split = fl.split_model(model, loader=batches(SCAN, TABLE), inputs={"table": {"age": 1, "labs": 2}})
    assert widths(split) == {"age": 1, "labs": 2, "scan": 4}
    np.testing.assert_allclose(split.head.logits(split.z), model(SCAN, TABLE).detach(), atol=1e-6)
    assert fl.shapley(*split).values.abs().max().gt(1e-6).to_dict() == {"age": False, "labs": True, "scan": True}


@pytest.mark.parametrize(
    ("forward", "at", "cause"),
    [
        (film, "last", "mixed already. These cuts would work: {'scan': 'cnn', 'table': 'mlp'}."),
        (film_and_concatenation, {"scan": "block", "table": "mlp"}, "both depend on 'table'"),
        (concatenation, "cnn", "'table' reaches .* would work: 'top', {'scan': 'cnn', 'table': 'mlp'}"),
        (raw_table, "head", "no submodule 'head'.* 'flat', {'scan': 'cnn', 'table': None}"),
    ],
)
def test_a_refused_cut_names_those_that_work(forward, at, cause):
    with pytest.raises(ValueError, match=cause):
        fl.split_model(model_of(forward), at, batches(SCAN, TABLE))


def test_a_model_with_one_input_is_cut_before_its_last_layer():
    model = model_of(lambda self, scan: self.last(self.block(self.cnn(scan).relu()).relu()))
    assert widths(fl.split_model(model, loader=batches(SCAN))) == {"scan": 4}


def test_a_branch_on_values_after_the_inputs_meet_is_run_whole():
    def forward(self, scan, table):
        out = concatenation(self, scan, table)
        return out if out.abs().max() < 99 else -out

    head, z = fl.split_model(model := model_of(forward), loader=batches(SCAN, TABLE))
    assert isinstance(head, WideHead)
    np.testing.assert_allclose(head.logits(head.rows(z).z), model(SCAN, TABLE).detach(), atol=1e-6)


def last_step(self, series, lengths):
    return self.gru(pack_padded_sequence(series, lengths, batch_first=True, enforce_sorted=False))[1][-1]


def test_lengths_travel_with_their_sequence_also_when_the_model_is_run_whole():
    def forward(self, series, table, lengths=None):
        return self.top(torch.cat([last_step(self, series, lengths), self.mlp(table)], 1))

    model = model_of(forward)
    donors = np.roll(np.arange(40), 1)
    wanted = model(SERIES[donors], TABLE, STEPS[donors]).detach()
    for whole in (False, True):
        head, z = fl.split_model(model, loader=batches(SERIES, TABLE, STEPS), whole=whole)
        assert head.layout.names == ("series", "table")
        np.testing.assert_allclose(next(head.logits_swapped(head.rows(z).z, [donors]))[0], wanted, atol=1e-6)
    assert head.absent[0][-1] == STEPS.median()


@pytest.mark.parametrize("values", [STEPS, (SERIES[..., 0] > 0).float()], ids=["a count", "flags"])
def test_a_measurement_that_only_has_the_shape_of_lengths_or_a_mask_stays_an_input(values):
    def forward(self, series, stay_length):
        return self.last(self.gru(series)[1][-1]) * stay_length.reshape(len(series), -1).sum(1, keepdim=True)

    assert set(widths(fl.split_model(model_of(forward), loader=batches(SERIES, values)))) == {"series", "stay_length"}


def test_sequences_with_shared_lengths_are_one_input_unless_their_branches_are_named():
    def forward(self, pulse, pressure, lengths):
        first, second = last_step(self, pulse, lengths), last_step(self, pressure, lengths)
        return self.top(torch.cat([self.block(first), self.block(second)], 1))

    loader = batches(SERIES, -SERIES.flip(2), STEPS)
    assert list(widths(fl.split_model(model_of(forward), loader=loader))) == ["pulse+pressure"]
    named = fl.split_model(model_of(forward), {"pulse": "block", "pressure": "block"}, loader)
    assert widths(named) == {"pulse": 4, "pressure": 4}


def test_arguments_are_joined_or_kept_apart_on_request():
    def forward(self, series, lengths, table):
        return self.top(torch.cat([last_step(self, series, lengths), self.mlp(table)], 1))

    loader = batches(SERIES, STEPS, TABLE)
    for inputs, names in [({"stay": "lengths"}, {"series", "stay", "table"}), ({"all": ["series", "table"]}, {"all"})]:
        assert set(widths(fl.split_model(model_of(forward), loader=loader, inputs=inputs))) == names
    with pytest.raises(ValueError, match=r"'hours' is repeated or unknown. A batch has: series, lengths, table"):
        fl.split_model(model_of(forward), loader=loader, inputs={"vitals": ["series", "hours"]})


@pytest.mark.parametrize("whole", [False, True])
def test_absent_inputs_reach_the_model_as_its_owner_says(whole):
    model = model_of(film_and_concatenation)
    head, z = fl.split_model(model, loader=batches(SCAN, TABLE), absent={"table": [1, 0, -1]}, whole=whole)
    wanted = model(SCAN, torch.tensor([1.0, 0, -1]).expand(40, 3)).detach()
    np.testing.assert_allclose(head.logits(head.rows(z, missing="table").z), wanted, atol=1e-6)


def test_a_cut_whose_shape_changes_in_later_batches_says_what_to_do():
    case = ARCHITECTURES["cross_attention_over_tokens_padded_by_batch"]()
    loader = case.loader(torch.arange(41) % 2)
    with pytest.raises(ValueError, match=r"differs between batches.* Instead, name no cut"):
        fl.split_model(case.model, "attention", loader, inputs={"query": ["table", "noise"]})
    with pytest.raises(ValueError, match="Pass no generator"):
        fl.split_model(case.model, loader=iter(loader))
    with pytest.raises(ValueError, match=r"differs between batches.* `whole=True`"):
        fl.split_model(case.model, loader=loader[:1]).encode(loader)
    split = fl.split_model(case.model, loader=loader[:1], whole=True)
    logits = split.head.logits(split.head.rows(split.encode(loader).z).z)
    np.testing.assert_allclose(logits[:, 0], case.own_scores(), atol=1e-6)


def test_raw_text_that_the_model_reads_is_not_hidden_in_another_input():
    def forward(self, batch):
        return concatenation(self, batch["scan"], torch.tensor([[len(note), 0.0, 1] for note in batch["note"]]))

    batch = {"scan": SCAN, "note": ["word " * row for row in range(40)], "label": Y}
    with pytest.raises(ValueError, match="raw text"):
        fl.split_model(model_of(forward), loader=[batch])
    unread = model_of(lambda self, batch: concatenation(self, batch["scan"], batch["table"]))
    assert widths(fl.split_model(unread, loader=[batch | {"table": TABLE}])) == {"scan": 4, "table": 4}
