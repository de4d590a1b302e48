"""The Prefect flows: one for each stage, and the training loop."""
