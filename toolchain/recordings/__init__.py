"""Recordings as labs store them, read into one form: time by channels.

A format's reader gives `Contents`, `assembly` puts those into bins, and `fitting` suits them to a decoder.
"""

from ndtc.recordings.loading import RecordingLike, load_recording
from ndtc.recordings.recording import Recording, Trials

__all__ = ["Recording", "RecordingLike", "Trials", "load_recording"]
