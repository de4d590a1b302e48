"""Choose a group size from real rollouts."""
