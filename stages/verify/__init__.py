"""The verify stage: what each response earns."""
