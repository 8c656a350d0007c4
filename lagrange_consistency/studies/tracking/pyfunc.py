"""This is the code of a logged model. MLflow copies this file, and runs it to load the model."""

import sys
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class Classifier(PythonModel):
    """This MLflow model predicts for a table whose column `image` holds paths of image files."""

    def load_context(self, context: Any) -> None:
        if context.artifacts["package"] not in sys.path:
            sys.path.append(context.artifacts["package"])  # last, so that an installed package comes first
        from lagrange_consistency import load_model

        self.model = load_model(context.artifacts["weights"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return self.model.predict(model_input["image"].tolist(), repair=(params or {}).get("repair", False))


set_model(Classifier())
