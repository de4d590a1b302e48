"""A run's identity, its files and its resources."""
