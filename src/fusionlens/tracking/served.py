"""The registered model. Every stored version imports `fusionlens.tracking.served.Served`, so that name must stay."""

from pathlib import Path

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import PythonModel, PythonModelContext

from fusionlens.auditing.stored import StoredAudit
from fusionlens.errors import InputError
from fusionlens.outcomes.scores import scorer_of
from fusionlens.scoring.serving import answer


class Served(PythonModel):
    """Scores the rows of a request with the version's `model/` folder."""

    def load_context(self, context: PythonModelContext) -> None:
        self.scorer = scorer_of(StoredAudit.load_shared(Path(context.artifacts["model"])))

    def predict(self, context: PythonModelContext, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        try:
            return answer(self.scorer, model_input)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
