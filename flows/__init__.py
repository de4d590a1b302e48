"""Orchestration: the Prefect flows, the training loop, tracking and the command line."""
