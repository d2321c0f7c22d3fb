"""A language model from the Hugging Face hub or from a folder. No code that comes with it is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fusionlens.errors import InputError
from fusionlens.inputs.imaging.architecture import encoder_folder


def transformers_library() -> Any:
    """The module, which is an extra."""
    try:
        import transformers
    except ImportError:
        raise InputError("An input of kind text needs the `text` extra: pip install 'fusionlens[text]'.") from None
    return transformers


def model_folder(name: str) -> Path | None:
    """The folder that an encoder's name stands for, with or without `local-dir:`; None for a name on the hub."""
    plain = Path(name).expanduser()
    return encoder_folder(name) or (plain.resolve() if plain.is_dir() else None)


def published_config(name: str) -> Any:
    """The model's configuration. No weights are read.

    Raises:
        InputError: if there is no such model, or it cannot encode text by itself.
    """
    with _reading(name) as (transformers, place):
        config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
    if config.is_encoder_decoder or not all(hasattr(config, key) for key in ("hidden_size", "vocab_size")):
        raise InputError(f"Encoder {name!r} is a {config.model_type}, and not a plain encoder of text such as BERT.")
    return config


def published_model(name: str) -> Any:
    """The model without any head, with its weights."""
    config = published_config(name)
    with _reading(name) as (transformers, place):
        model, loading = transformers.AutoModel.from_pretrained(
            place, config=config, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
    if lacking := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise InputError(f"The weights of encoder {name!r} lack {lacking[0]}, which would be left random.")
    return model


def published_tokenizer(name: str) -> Any:
    """The model's `tokenizers.Tokenizer`, which pads with the model's own token."""
    with _reading(name) as (transformers, place):
        tokenizer = transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
    # Without its files, a tokenizer is made that knows only the special tokens.
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"Encoder {name!r} has no tokenizer that can be stored. It needs a tokenizer.json.")
    tokenizer.backend_tokenizer.enable_padding(direction=tokenizer.padding_side, pad_id=tokenizer.pad_token_id or 0)
    return tokenizer.backend_tokenizer


@contextmanager
def _reading(name: str) -> Iterator[tuple[Any, str]]:
    """The library, and the name as it takes it. It shows no progress, and its errors become `InputError`s."""
    transformers = transformers_library()
    from safetensors import SafetensorError

    folder = model_folder(name)
    if folder and not (folder / "config.json").is_file():
        raise InputError(f"Encoder {name!r} must name a folder with config.json, the tokenizer and the weights.")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        yield transformers, str(folder or name.removeprefix("hf-hub:").strip())
    except (OSError, ValueError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(f"Encoder {name!r} needs code of its own, which FusionLens does not run.") from error
        advice = "Check the name; a gated model needs `hf auth login`. Offline, use local-dir:<folder>."
        cause = str(error).partition("\n")[0]
        raise InputError(f"Encoder {name!r} could not be read. {cause if folder else advice}") from error
