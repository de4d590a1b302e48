"""What each stage computes. Nothing here knows Prefect, MLflow or DVC."""
