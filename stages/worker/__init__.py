"""One device's engine and trainer, around one copy of the weights."""
