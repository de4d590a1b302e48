"""Reads problems as they were published, screens them and stores them as token ids."""
