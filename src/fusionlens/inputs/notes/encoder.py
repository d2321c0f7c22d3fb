"""A frozen language model over a note's sentences. Its state holds all that it takes to build it again."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fusionlens.inputs.notes.published import published_model, published_tokenizer, transformers_library
from fusionlens.inputs.notes.sentences import sentences

_LONGEST_PIECE = 128  # tokens; a longer sentence is encoded in several pieces
_TOKENS_AT_ONCE = 2048
_MOST_REMEMBERED = 30_000  # sentences, of which templates repeat many
_RECIPE = "recipe"


class NoteEncoder(nn.Module):
    """From notes to the highest value of each feature among their sentences.

    A mean would drown one telling sentence in many others. Before it is `loaded` or given a state, this is empty.
    """

    recipe: Tensor  # the model's configuration and its tokenizer, as the bytes of JSON

    def __init__(self) -> None:
        super().__init__()
        self.features = 0
        self._remembered: dict[str, np.ndarray] = {}

    @classmethod
    def loaded(cls, name: str) -> "NoteEncoder":
        """The encoder of a repository on the Hugging Face hub, or of a folder."""
        model = published_model(name)
        configuration = json.loads(model.config.to_json_string(use_diff=False))
        for key in ("_name_or_path", "transformers_version", "auto_map"):
            configuration.pop(key, None)
        recipe = json.dumps([configuration, published_tokenizer(name).to_str()], sort_keys=True)
        encoder = cls()
        encoder._assemble(torch.frombuffer(bytearray(recipe.encode()), dtype=torch.uint8), model)
        return encoder

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        self._assemble(state_dict[_RECIPE].cpu().clone())
        return super().load_state_dict(state_dict, strict, assign)

    def forward(self, notes: Sequence[str]) -> Tensor:
        by_note = [sentences(note) for note in notes]
        vectors = self.sentence_features([sentence for note in by_note for sentence in note])
        parts = np.split(vectors, np.cumsum([len(note) for note in by_note])[:-1])
        return torch.from_numpy(np.stack([part.max(0) for part in parts]))

    def sentence_features(self, texts: Sequence[str]) -> np.ndarray:
        """For each sentence, the mean of its tokens' last states at unit length, and then its negative."""
        known = {text: self._remembered.get(text) for text in texts}
        new = [text for text, vector in known.items() if vector is None]
        encoded = dict(zip(new, map(np.copy, self._encode(new)), strict=True))
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.clear()
        self._remembered |= encoded
        vectors: dict[str, Any] = known | encoded
        means = np.stack([vectors[text] for text in texts])
        return np.hstack([means, -means])

    def _assemble(self, recipe: Tensor, model: Any = None) -> None:
        transformers = transformers_library()
        from tokenizers import Tokenizer

        configuration, tokenizer = json.loads(recipe.numpy().tobytes())
        if model is None:
            config = transformers.AutoConfig.for_model(**configuration)
            model = transformers.AutoModel.from_config(config, trust_remote_code=False)
        self.model = model.float().eval()
        self.register_buffer(_RECIPE, recipe)
        self.features = 2 * model.config.hidden_size
        self._remembered = {}
        self._tokenizer = Tokenizer.from_str(tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        positions = getattr(model.config, "max_position_embeddings", _LONGEST_PIECE + 2)
        # Some models count positions from 2.
        self._piece_length = min(_LONGEST_PIECE, positions - 2) - self._tokenizer.num_special_tokens_to_add(False)

    @torch.inference_mode()
    def _encode(self, texts: list[str]) -> np.ndarray:
        """Pieces of one length are run together, so that there is no padding."""
        pieces: dict[int, list[tuple[int, list[int]]]] = {}
        for place, text in enumerate(texts):
            tokens = self._tokenizer.encode(text, add_special_tokens=False)
            tokens.truncate(self._piece_length)
            for piece in (tokens, *tokens.overflowing):
                if ids := self._tokenizer.post_process(piece).ids:
                    pieces.setdefault(len(ids), []).append((place, ids))
        sums = torch.zeros(len(texts), self.features // 2)
        for length, alike in pieces.items():
            size = _TOKENS_AT_ONCE // length
            for start in range(0, len(alike), size):
                places, rows = zip(*alike[start : start + size], strict=True)
                batch = torch.tensor(rows, device=self.recipe.device)
                states = self.model(input_ids=batch, attention_mask=torch.ones_like(batch))[0]
                sums.index_add_(0, torch.tensor(places), states.sum(1).cpu())
        return functional.normalize(sums).numpy()
