"""Recordings as labs store them, read into one form: time by channels.

A format's reader gives `Contents`, `assembly` bins those, and `decoder_form` fits them to a decoder.
"""

from ndtc.recordings.recording import Recording, Trials
from ndtc.recordings.sources import RecordingLike, load_recording

__all__ = ["Recording", "RecordingLike", "Trials", "load_recording"]
