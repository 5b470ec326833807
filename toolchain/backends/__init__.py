"""The places where a decoder can run."""
