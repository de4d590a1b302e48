"""Several turns between the policy and an environment, as one growing list of ids."""
