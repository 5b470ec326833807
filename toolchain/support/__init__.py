"""Errors, files, archives, progress and tables. Nothing here knows what a decoder is."""
