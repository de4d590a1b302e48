"""Post-training of language models by reinforcement learning with verifiable rewards."""
