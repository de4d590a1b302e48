"""`rlvr serve`: Prefect's server, UI and deployments, and MLflow's UI."""
