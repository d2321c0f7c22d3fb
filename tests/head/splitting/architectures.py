"""Small models of the kinds that people train, with random weights. In each, one input is wired to have no effect."""

import importlib
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_sequence

ROWS = 41
BATCH = 20  # so the last batch has one row
ARCHITECTURES = {}


@dataclass
class Case:
    """A model, its arguments for any rows, and what an audit must find."""

    model: nn.Module
    arguments: Callable[[slice], tuple | dict]
    inputs: list[str]
    idle: str
    path: str = "narrow"  # or "wide", or "whole"
    glue: dict = field(default_factory=dict)
    score: Callable = lambda out: out
    batch_size: int = BATCH

    def own_scores(self):
        """The model's own score for each row, run as its owner would."""
        scores = []
        for rows in self.batches:
            given = self.arguments(rows)
            with torch.no_grad():
                out = self.model.eval()(**given) if isinstance(given, dict) else self.model.eval()(*given)
            scores.append(self.score(out).float().flatten())
        return torch.cat(scores)

    @property
    def batches(self):
        return [slice(start, start + self.batch_size) for start in range(0, ROWS, self.batch_size)]

    def loader(self, y):
        return [(self.arguments(rows), y[rows]) for rows in self.batches]


class Model(nn.Module):
    """Submodules by name, and a function of them and the inputs."""

    def __init__(self, forward, **parts):
        super().__init__()
        for name, part in parts.items():
            self.add_module(name, part)
        self.forward = forward.__get__(self)


def architecture(make):
    def seeded():
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return make()

    ARCHITECTURES[make.__name__] = seeded
    return seeded


def deaf(layer):
    """`layer`, whose output no longer depends on its input."""
    nn.init.zeros_(layer.weight)
    return layer


def rows_of(*tensors):
    return lambda rows: tuple(tensor[rows] for tensor in tensors)


def normal(*shape):
    return torch.randn(ROWS, *shape)


def difference(out):
    return out[:, 1] - out[:, 0]


def ragged(make):
    """Sequences whose longest differs between batches."""
    return [make(int(torch.randint(2, 12 - 3 * (row // BATCH), ()))) for row in range(ROWS)]


def padded(sequences):
    return pad_sequence(sequences, batch_first=True), torch.tensor([len(one) for one in sequences])


def film_model():
    def forward(self, image, table, noise):
        gain, shift = (self.film(table) + self.noise(noise))[..., None, None].chunk(2, 1)
        return self.top(self.stem(image) * (1 + gain) + shift)

    top = nn.Sequential(nn.ReLU(), nn.Conv2d(16, 4, 3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 1))
    return Model(forward, stem=nn.Conv2d(1, 16, 3), film=nn.Linear(3, 32), noise=deaf(nn.Linear(2, 32)), top=top)


@architecture
def film():
    arguments = rows_of(normal(1, 26, 26), normal(3), normal(2))
    return Case(film_model(), arguments, ["image", "table", "noise"], "noise", "wide")


@architecture
def daft_in_a_residual_block():
    def forward(self, volume, table):
        maps = self.stem(volume)
        inner = self.inner(maps)
        gain, shift = self.daft(torch.cat([inner.mean((2, 3, 4)), table], 1))[..., None, None, None].chunk(2, 1)
        maps += inner * gain + shift
        return self.top(maps.relu().mean((2, 3, 4)))

    daft = nn.Sequential(nn.Linear(8 + 3, 5), nn.Tanh(), nn.Linear(5, 16))
    daft[0].weight.data[:, 8:] = 0
    model = Model(forward, stem=nn.Conv3d(1, 8, 1), inner=nn.Conv3d(8, 8, 1), daft=daft, top=nn.Linear(8, 2))
    return Case(model, rows_of(normal(1, 9, 9, 9), normal(3)), ["volume", "table"], "table", "wide", score=difference)


@architecture
def cross_attention_with_the_rows_second():
    def forward(self, patches, table, noise):
        tokens = self.embed(patches).transpose(0, 1)
        query = (self.table(table) + self.noise(noise))[None]
        return self.top(self.attention(query, tokens, tokens)[0][0])

    parts = {"embed": nn.Linear(4, 8), "table": nn.Linear(3, 8), "noise": deaf(nn.Linear(2, 8))}
    model = Model(forward, **parts, attention=nn.MultiheadAttention(8, 2), top=nn.Linear(8, 1))
    return Case(model, rows_of(normal(20, 4), normal(3), normal(2)), ["patches", "table", "noise"], "noise")


@architecture
def cross_attention_over_tokens_padded_by_batch():
    def forward(self, words, ignored, table, noise):
        tokens = self.embed(words)
        query = (self.table(table) + self.noise(noise))[:, None]
        return self.top(self.attention(query, tokens, tokens, key_padding_mask=ignored)[0])

    def arguments(rows):
        words, _ = padded(notes[rows])
        return words, words == 0, table[rows], noise[rows]

    notes, table, noise = ragged(lambda length: torch.randint(1, 30, (length,))), normal(3), normal(2)
    parts = {"embed": nn.Embedding(30, 8), "table": nn.Linear(3, 8), "noise": deaf(nn.Linear(2, 8))}
    model = Model(forward, **parts, attention=nn.MultiheadAttention(8, 2, batch_first=True), top=nn.Linear(8, 1))
    return Case(model, arguments, ["words", "table", "noise"], "noise", "whole")


def recurrent(forward, arguments, batch_first=True):
    series, table = ragged(lambda length: torch.randn(length, 2)), normal(3)
    gru = nn.GRU(2, 4, batch_first=batch_first)
    model = Model(forward, gru=gru, table=deaf(nn.Linear(3, 2)), top=nn.Linear(6, 1))
    return Case(model, lambda rows: (*arguments(series[rows]), table[rows]), ["vitals", "table"], "table")


@architecture
def gru_that_packs_by_sorted_lengths():
    def forward(self, vitals, lengths, table):
        _, last = self.gru(pack_padded_sequence(vitals, lengths, batch_first=True))
        return self.top(torch.cat([last[-1], self.table(table)], 1))

    return recurrent(forward, lambda series: padded(sorted(series, key=len, reverse=True)))


@architecture
def gru_with_lengths_under_another_name():
    def forward(self, vitals, hours, table):
        last = self.gru(vitals)[0][torch.arange(len(vitals)), hours - 1]
        return self.top(torch.cat([last, self.table(table)], 1))

    return recurrent(forward, padded)


@architecture
def gru_with_a_float_mask():
    def forward(self, vitals, valid, table):
        mean = (self.gru(vitals)[0] * valid[..., None]).sum(1) / valid.sum(1, keepdim=True)
        return self.top(torch.cat([mean, self.table(table)], 1))

    return recurrent(forward, lambda series: (padded(series)[0], (padded(series)[0] != 0).any(2).float()))


@architecture
def gru_on_packed_sequences():
    def forward(self, vitals, table):
        return self.top(torch.cat([self.gru(vitals)[1][-1], self.table(table)], 1))

    return recurrent(forward, lambda series: (pack_sequence(series, enforce_sorted=False),))


@architecture
def gru_with_time_first_and_a_list_of_lengths():
    def forward(self, vitals, lengths, table):
        _, last = self.gru(pack_padded_sequence(vitals, lengths, enforce_sorted=False))
        return self.top(torch.cat([last[-1], self.table(table)], 1))

    return recurrent(forward, lambda series: (pad_sequence(series), [len(one) for one in series]), batch_first=False)


@architecture
def gru_on_a_list_of_sequences():
    def forward(self, vitals, table):
        _, last = self.gru(pack_sequence(vitals, enforce_sorted=False))
        return self.top(torch.cat([last[-1], self.table(table)], 1))

    return recurrent(forward, lambda series: (series,))


def concatenating(forward, outputs=1, **case):
    """`forward` takes the model and the concatenation of its two branches."""

    def whole_forward(self, image, table):
        return forward(self, torch.cat([self.image(image), self.table(table)], 1))

    image = nn.Sequential(nn.Flatten(), nn.Linear(16, 4))
    model = Model(whole_forward, image=image, table=deaf(nn.Linear(3, 4)), top=nn.Linear(8, outputs))
    return Case(model, rows_of(normal(1, 4, 4), normal(3)), ["image", "table"], "table", **case)


@architecture
def features_before_logits():
    return concatenating(lambda self, z: (z, self.top(z)), score=lambda out: out[1])


@architecture
def attention_before_logits():
    def forward(self, z):
        return {"attention": z[:, :2].softmax(1), "logit": self.top(z)}

    return concatenating(forward, score=lambda out: out["logit"])


@architecture
def fourteen_findings():
    return concatenating(lambda self, z: self.top(z), 14, glue={"target": 8}, score=lambda out: out[:, 8])


@architecture
def squeezed_output():
    return concatenating(lambda self, z: self.top(z).squeeze(), 2, score=lambda out: out[..., 1] - out[..., 0])


@architecture
def autocast_inside_forward():
    def forward(self, image, table):
        with torch.autocast("cpu", torch.bfloat16):
            return self.top(torch.cat([self.image(image), self.table(table)], 1)).float()

    model = Model(forward, image=nn.Linear(16, 4), table=deaf(nn.Linear(3, 4)), top=nn.Linear(8, 1))
    return Case(model, rows_of(normal(16), normal(3)), ["image", "table"], "table")


@architecture
def late_fusion_of_probabilities():
    def forward(self, image, table):
        return 0.7 * (9 * self.image(image)).sigmoid() + 0.3 * self.table(table).sigmoid()

    model = Model(forward, image=nn.Linear(16, 1), table=deaf(nn.Linear(3, 1)))
    return Case(model, rows_of(normal(16), normal(3)), ["image", "table"], "table", glue={"output": "probabilities"})


@architecture
def an_expert_for_each_site_chosen_in_python():
    def forward(self, image, site, table):
        maps = torch.stack([self.experts[code](row) for code, row in zip(site.tolist(), image, strict=True)])
        return self.top(torch.cat([maps, self.table(table)], 1))

    experts = nn.ModuleList(nn.Linear(16, 4) for _ in range(3))
    model = Model(forward, experts=experts, table=deaf(nn.Linear(3, 4)), top=nn.Linear(8, 1))
    arguments = rows_of(normal(16), torch.randint(3, (ROWS,)), normal(3))
    return Case(model, arguments, ["image", "site", "table"], "table", "whole")


@architecture
def an_argument_that_is_never_used():
    def forward(self, image, table):
        return self.top(self.image(image).relu())

    model = Model(forward, image=nn.Linear(16, 4), top=nn.Linear(4, 1))
    return Case(model, rows_of(normal(16), normal(3)), ["image", "table"], "table")


@architecture
def one_bag_of_patches_at_a_time():
    def forward(self, patches, table):
        patches = patches.squeeze(0)
        slide = self.attention(patches).softmax(0).transpose(0, 1) @ patches
        return self.top(torch.cat([slide, self.table(table)], 1))

    bags, table = ragged(lambda count: torch.randn(1, count, 4)), normal(3)
    model = Model(forward, attention=nn.Linear(4, 1), table=deaf(nn.Linear(3, 2)), top=nn.Linear(6, 1))
    return Case(
        model, lambda rows: (bags[rows.start], table[rows]), ["patches", "table"], "table", "whole", batch_size=1
    )


@architecture
def torchscript():
    class Joined(nn.Module):
        def __init__(self):
            super().__init__()
            self.image, self.table = nn.Linear(16, 1), deaf(nn.Linear(3, 1))

        def forward(self, image, table):
            return self.image(image) + self.table(table)

    arguments = rows_of(normal(16), normal(3))
    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        return Case(torch.jit.trace(Joined(), arguments(slice(3))), arguments, ["image", "table"], "table", "whole")


def fusilli(module, name, **dimensions):
    """One of fusilli's models. It imports Lightning under that package's other name."""
    pytest.importorskip("fusilli")
    import pytorch_lightning

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pytorch_lightning, "pytorch", pytorch_lightning, raising=False)
        for alias in ("lightning", "lightning.pytorch"):
            patch.setitem(sys.modules, alias, pytorch_lightning)
        kind = getattr(importlib.import_module(f"fusilli.fusionmodels.{module}"), name)
    return kind("binary", dict.fromkeys(["mod1_dim", "mod2_dim", "mod3_dim", "img_dim"]) | dimensions, None)


def fusilli_on_tables(module, name):
    model = fusilli(f"tabularfusion.{module}", name, mod1_dim=5, mod2_dim=3)
    deaf(model.mod2_layers["layer 1"][0])
    return Case(model, rows_of(10 * normal(5), normal(3)), ["x1", "x2"], "x2")


@architecture
def fusilli_decision():
    return fusilli_on_tables("decision", "TabularDecision")


@architecture
def fusilli_activation():
    return fusilli_on_tables("activation", "ActivationFusion")


@architecture
def fusilli_concatenated_maps():
    return fusilli_on_tables("concat_feature_maps", "ConcatTabularFeatureMaps")


@architecture
def fusilli_crossmodal_attention_on_one_patient_at_a_time():
    case = fusilli_on_tables("crossmodal_att", "TabularCrossmodalMultiheadAttention")
    return replace(case, path="whole", batch_size=1)


@architecture
def fusilli_latent_image_with_a_reconstruction():
    name = "ConcatImgLatentTabDoubleLoss"
    model = fusilli("tabularimagefusion.concat_img_latent_tab_doubleloss", name, mod1_dim=3, img_dim=(32, 32))
    deaf(model.new_encoder[0])
    return Case(model, rows_of(normal(3), normal(1, 32, 32)), ["x1", "x2"], "x2", score=lambda out: out[0])


@architecture
def fusilli_channel_wise():
    name = "ImageChannelWiseMultiAttention"
    model = fusilli("tabularimagefusion.channelwise_att", name, mod1_dim=3, img_dim=(94, 94))
    for part in model.modules():  # at their default scale, five products of small numbers leave a constant
        if isinstance(part, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(part.weight)
    deaf(model.mod1_layers["layer 1"][0]).bias.data.fill_(1)
    images = normal(1, 94, 94) * (0.5 + torch.rand(ROWS, 1, 1, 1))
    return Case(model, rows_of(normal(3), images), ["x1", "x2"], "x1", "wide")


def with_a_table(encoder, width, *images):
    def forward(self, image, table):
        return self.top(torch.cat([self.encoder(image), self.table(table)], 1))

    model = Model(forward, encoder=encoder, table=deaf(nn.Linear(3, 2)), top=nn.Linear(width + 2, 1))
    return Case(model, rows_of(normal(*images), normal(3)), ["image", "table"], "table")


@architecture
def monai_densenet():
    nets = pytest.importorskip("monai.networks.nets")
    return with_a_table(nets.DenseNet(3, 1, 4, init_features=4, growth_rate=2, block_config=(1, 1)), 4, 1, 16, 16, 16)


@architecture
def monai_resnet():
    nets = pytest.importorskip("monai.networks.nets")
    encoder = nets.ResNet("basic", [1, 1, 1, 1], [4, 4, 4, 4], spatial_dims=2, n_input_channels=1, num_classes=3)
    return with_a_table(encoder, 3, 1, 16, 16)


@architecture
def monai_dense_net_on_one_table():
    nets = pytest.importorskip("monai.networks.nets")
    model = nets.FullyConnectedNet(5, 2, [8])
    model.hidden_0[0].weight.data[:, 3:] = 0
    glue = {"inputs": {"labs": 3, "noise": 2}}
    table = normal(5)
    return Case(model, lambda rows: {"input": table[rows]}, ["labs", "noise"], "noise", glue=glue, score=difference)


def tokens():
    """A function of rows that gives what a tokenizer does, padded to the longest note among them."""
    notes = ragged(lambda length: torch.randint(1, 30, (length,)))

    def tokenized(rows):
        ids, _ = padded(notes[rows])
        return {"input_ids": ids, "token_type_ids": torch.zeros_like(ids), "attention_mask": (ids > 0).long()}

    return tokenized


TINY = {"vocab_size": 30, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


@architecture
def transformers_bert_beside_a_table():
    def forward(self, input_ids, token_type_ids, attention_mask, table):
        text = self.bert(input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids).pooler_output
        return self.top(torch.cat([text, self.table(table)], 1))

    library = pytest.importorskip("transformers")
    bert = library.BertModel(library.BertConfig(**TINY, initializer_range=0.5))
    model = Model(forward, bert=bert, table=deaf(nn.Linear(3, 2)), top=nn.Linear(10, 1))
    notes, table = tokens(), normal(3)
    return Case(model, lambda rows: notes(rows) | {"table": table[rows]}, ["input_ids", "table"], "table")


@architecture
def transformers_visual_bert():
    library = pytest.importorskip("transformers")
    config = library.VisualBertConfig(**TINY, visual_embedding_dim=4, num_labels=2, initializer_range=0.5)
    model = library.VisualBertForVisualReasoning(config)
    deaf(model.visual_bert.embeddings.visual_projection)
    notes, regions = tokens(), normal(5, 4)
    inputs = ["input_ids", "visual_embeds"]

    def arguments(rows):
        return notes(rows) | {"visual_embeds": regions[rows]}

    return Case(model, arguments, inputs, "visual_embeds", "whole", score=lambda out: difference(out.logits))


@architecture
def transformers_lxmert():
    library = pytest.importorskip("transformers")
    layers = {"l_layers": 1, "x_layers": 1, "r_layers": 1, "visual_feat_dim": 4, "num_qa_labels": 2}
    sizes = {key: value for key, value in TINY.items() if key != "num_hidden_layers"}
    model = library.LxmertForQuestionAnswering(library.LxmertConfig(**sizes, **layers, initializer_range=0.5))
    deaf(model.lxmert.encoder.visn_fc.box_fc)
    given = tokens()(slice(None)) | {"visual_feats": normal(5, 4), "visual_pos": normal(5, 4)}

    def arguments(rows):
        return {name: tensor[rows] for name, tensor in given.items()}

    inputs = ["input_ids", "visual_feats", "visual_pos"]
    return Case(model, arguments, inputs, "visual_pos", score=lambda out: difference(out.question_answering_score))
