"""What `ndtc.export` and `ndtc.load` are made of."""
