"""What timm needs to build an encoder. A stored model keeps it, and so needs neither the hub nor a folder."""

from pathlib import Path
from typing import Any

from fusionlens.errors import InputError
from fusionlens.section import Section

XRAY_PREFIX = "torchxrayvision:"
_HUB_PREFIXES = ("hf-hub:", "hf_hub:")
_FOLDER_PREFIX = "local-dir:"


class Architecture(Section):
    """A timm network, without its weights."""

    name: str  # in timm's list of models
    arguments: dict[str, Any]
    size: int  # of the pictures that it was trained on
    fixed_input_size: bool  # whether it must be told the size
    mean: tuple[float, ...]  # by channel, of the values from 0 to 1 that it was trained on
    std: tuple[float, ...]

    @property
    def configuration(self) -> dict[str, Any]:
        """As timm's `pretrained_cfg`."""
        return {"input_size": (3, self.size, self.size), "fixed_input_size": self.fixed_input_size}

    @classmethod
    def of(cls, encoder: str) -> "Architecture":
        """The architecture of a name in timm's list, of a repository on the Hugging Face hub, or of a folder.

        Raises:
            InputError: if there is no such encoder, or it is no timm model.
        """
        import timm

        if is_described_elsewhere(encoder):
            configuration, name, arguments = _published(encoder)
        else:
            name, arguments = encoder, {}
            try:
                registered: Any = timm.get_pretrained_cfg(encoder, allow_unregistered=False)
            except RuntimeError as error:
                raise InputError(
                    f"Unknown encoder {encoder!r}. Use small_cnn, a name from timm.list_models(pretrained=True), "
                    f"hf-hub:<owner>/<model>, local-dir:<folder> or {XRAY_PREFIX}<weights>."
                ) from error
            configuration = registered.to_dict()
        configuration = timm.models.PretrainedCfg().to_dict() | configuration
        return cls(
            name=name,
            arguments=arguments,
            size=configuration["input_size"][-1],
            fixed_input_size=bool(configuration["fixed_input_size"]),
            mean=configuration["mean"],
            std=configuration["std"],
        )


def is_described_elsewhere(encoder: str) -> bool:
    """Whether `encoder` names a repository or a folder, whose `config.json` says which network it is."""
    return encoder.startswith((*_HUB_PREFIXES, _FOLDER_PREFIX))


def encoder_folder(encoder: str) -> Path | None:
    """The folder that a `local-dir:` encoder names. A relative path starts from where the command is run."""
    if not encoder.startswith(_FOLDER_PREFIX):
        return None
    return Path(encoder.removeprefix(_FOLDER_PREFIX).strip()).expanduser().resolve()


def expanded(encoder: str) -> str:
    """The name as timm takes it."""
    folder = encoder_folder(encoder)
    return f"{_FOLDER_PREFIX}{folder}" if folder else encoder


def _published(encoder: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """The configuration, the network's name and its arguments in the encoder's `config.json`."""
    import timm
    from timm.models import _hub

    folder = encoder_folder(encoder)
    if folder and not (folder / "config.json").is_file():
        raise InputError(f"Encoder {encoder!r} must name a folder with timm's config.json and the weights.")
    try:
        if folder:
            configuration, name, arguments = _hub.load_model_config_from_path(folder)
        else:
            configuration, name, arguments = _hub.load_model_config_from_hf(encoder.partition(":")[2].strip())
    except KeyError as error:
        raise InputError(
            f"Encoder {encoder!r} is no timm model: its config.json names no `architecture`. Look for the same weights "
            "in timm's format, as under hf-hub:timm/."
        ) from error
    except (OSError, ValueError) as error:
        advice = (
            "" if folder else " Check the name; a gated model needs `hf auth login`. Offline, use local-dir:<folder>."
        )
        raise InputError(
            f"The config.json of encoder {encoder!r} could not be read ({type(error).__name__}).{advice}"
        ) from error
    if not timm.is_model(name):
        raise InputError(f"Encoder {encoder!r} is a {name}, which timm {timm.__version__} does not have. Upgrade timm.")
    return configuration, name, arguments
