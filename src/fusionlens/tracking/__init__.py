"""MLflow: one run for each Kedro run, and the model registry."""
