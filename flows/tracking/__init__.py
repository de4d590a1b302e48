"""What a run tells: the terminal, its progress and MLflow."""
