"""The registered model. MLflow stores this file and runs it, so that nothing is pickled."""

from pathlib import Path

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from fusionlens.auditing.stored import AuditedModel, StoredAudit
from fusionlens.errors import InputError
from fusionlens.scoring import Scorer
from fusionlens.scoring.serving import answer
from fusionlens.storage import records


class Served(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.scorer = Scorer(StoredAudit(records.load(AuditedModel, Path(context.artifacts["model"]))))

    def predict(self, context: PythonModelContext, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        try:
            return answer(self.scorer, model_input)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


set_model(Served())
