"""The registered model. MLflow stores this file and runs it, so that nothing is pickled."""

from pathlib import Path

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from fusionlens.errors import InputError
from fusionlens.storage import records
from fusionlens.workflows.applying import Scorer
from fusionlens.workflows.audited import Audited, AuditedModel
from fusionlens.workflows.serving import answer


class Served(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.scorer = Scorer(Audited(records.load(AuditedModel, Path(context.artifacts["model"]))))

    def predict(self, context: PythonModelContext, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        try:
            return answer(self.scorer, model_input)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


set_model(Served())
