"""What a decoder costs on a target, and what it lost against the float model."""

from ndtc.profile.profiler import profile
from ndtc.profile.result import Profile

__all__ = ["Profile", "profile"]
