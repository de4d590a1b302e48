"""The processes around a run: Prefect's server, DVC and `rlvr serve`."""
