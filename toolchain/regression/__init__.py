"""Guarding a decoder's outputs and costs against a recorded baseline, and comparing two."""

from ndtc.regression.comparison import Comparison
from ndtc.regression.verdict import Check, check

__all__ = ["Check", "Comparison", "check"]
