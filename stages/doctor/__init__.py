"""Checks of this machine. Those of the trainer need only torch, transformers and peft."""
