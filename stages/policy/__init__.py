"""The model: finding and loading it, and the prefix tree that sampling and training share."""
