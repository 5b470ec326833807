"""Ways to compute a product, with a folder for each instruction set. `offers.py` lists them."""
