"""Several workers on one study: who does what is in Optuna's database, and the files are in MLflow."""
