"""The places where a decoder can run, behind the one interface of `backend.py`."""
