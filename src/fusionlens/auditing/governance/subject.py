"""`Subject`: which model was audited, on which data, how and when."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from fusionlens import __version__
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.dates import days_covered
from fusionlens.errors import InputError
from fusionlens.head import Folds
from fusionlens.inputs import FileKind, file_inputs
from fusionlens.models import Model
from fusionlens.report.wording import listed
from fusionlens.study import Study
from fusionlens.study.model_card import ModelCard
from fusionlens.study.own_model import KINDS

NOT_STATED = "not stated"
_MOST_IN_IMPRINT = 2  # encoders


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What a report must name, so that its reader can tell it from any other.

    Attributes:
        name: of this very model.
        description: what kind of model it is.
        trained_here: whether FusionLens trained it, and so can say how.
        encoders: by input, what turns its files into features.
        settings: by their dotted names, as a study file or a call has them.
        period: of the data; empty if they have no dates.
        card: what people wrote about the model.
    """

    name: str
    description: str
    trained_here: bool = False
    classes: tuple[str, ...]
    inputs: tuple[str, ...]
    encoders: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any]
    period: str = ""
    seed: int
    card: ModelCard = field(default_factory=ModelCard)
    audited_on: date = field(default_factory=date.today)

    @classmethod
    def of_study(cls, study: Study, model: Model, name: str, period: str) -> Self:
        """The subject of a study's audit. Where the data lie is left out: it says nothing of the model."""
        settings = study.model_dump(mode="json", exclude={"name", "title", "source", "model_card", "inputs"})
        settings["inputs"] = {
            key: spec.model_dump(mode="json", exclude_unset=True) for key, spec in study.inputs.items()
        }
        files = file_inputs(model.inputs)
        encoders = {key: "the model's own" if study.model else _encoder(spec) for key, spec in files.items()}
        return cls(
            name=f"{study.model_card.name} ({name})" if study.model_card.name else name,
            description=_description(study, model),
            trained_here=study.model is None,
            classes=model.classes,
            inputs=tuple(model.inputs),
            encoders=encoders,
            settings=dict(flattened(settings)),
            period=period,
            seed=study.seed,
            card=study.model_card,
        )

    @classmethod
    def of_call(
        cls, folds: Folds, classes: tuple[str, ...], settings: QuestionSettings, card: Mapping[str, str] | None
    ) -> Self:
        """The subject of an audit from Python. Only the caller can say what the model and its encoders are.

        Raises:
            InputError: if `card` has a key that a study's `model_card` has not.
        """
        if unknown := [key for key in card or {} if key not in ModelCard.model_fields]:
            raise InputError(f"`model_card` has no {unknown[0]!r}. It has {listed(ModelCard.model_fields)}.")
        statements = ModelCard(**card or {})
        predictor = folds.predictor
        return cls(
            name=statements.name or f"an unnamed {type(predictor).__name__}",
            description=f"Made elsewhere, and audited from Python as a {type(predictor).__name__}.",
            classes=classes,
            inputs=predictor.layout.names,
            settings=dict(flattened({"folds": folds.count, "threshold": predictor.threshold, **vars(settings)})),
            period=period_of(folds.dates, folds.rows.patients),
            seed=settings.seed,
            card=statements,
        )

    @property
    def imprint(self) -> str:
        """All of it in a line, for the first screen."""
        encoders = [self.card.encoder] if self.card.encoder else list(dict.fromkeys(self.encoders.values()))
        parts = [f"Model: {self.name}."]
        if 0 < len(encoders) <= _MOST_IN_IMPRINT:
            parts.append(f"Encoder: {listed(encoders)}.")
        parts.append(f"Data period: {self.period or NOT_STATED}.")
        parts.append(f"Audited on {self.audited_on} by FusionLens {__version__}, with seed {self.seed}.")
        return " ".join(parts)

    @property
    def summary(self) -> dict[str, Any]:
        """The same for `summary.json`."""
        return {
            "model": self.name,
            "description": self.description,
            "encoders": self.encoders,
            "period": self.period or None,
            "seed": self.seed,
            "date": self.audited_on.isoformat(),
            "version": __version__,
        }


def period_of(dates: np.ndarray | pd.Series | None, patients: np.ndarray | pd.Series) -> str:
    """The first and last month of the dates, but for a small group at either end; empty if there are none.

    >>> period_of(pd.date_range("2024-03-09", "2025-01-30"), patients=np.arange(328))
    'March 2024 to January 2025'
    """
    days = None if dates is None else days_covered(dates, patients)
    return " to ".join(dict.fromkeys(f"{day.month_name()} {day.year}" for day in days or ()))


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting that has a value, under its dotted name. An input's settings stay together."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and prefix != "inputs.":
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None and value not in ([], (), ""):
            yield f"{prefix}{key}", value


def _encoder(spec: FileKind) -> str:
    return f"{dict(spec).get('encoder', spec.kind)} ({'frozen' if spec.frozen else 'trained here'})"


def _description(study: Study, model: Model) -> str:
    if study.predictions:
        columns = listed(f"“{column}”" for column in study.predictions.predictions)
        return f"Made elsewhere, and audited from its predictions in {columns} alone."
    if study.model:
        key = next(key for key in KINDS if hasattr(study.model, key))
        return f"Made elsewhere, and audited from its {key} “{Path(str(getattr(study.model, key))).name}”."
    if model.choices:
        return "FusionLens's default model: penalised logistic regression, with bends and interactions where they help."
    widths = listed(map(str, study.network.hidden), "no")
    return f"A neural network that joins the inputs, with hidden layers of {widths} units."
