"""The parts of versus_trl.py."""
