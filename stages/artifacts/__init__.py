"""The files that stages hand to each other: schemas, atomic writes and fingerprints."""
