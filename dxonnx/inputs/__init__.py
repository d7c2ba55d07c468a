"""Reads seeds into their stored form, and saves findings. `base` says what an input type is, and `types` lists them."""
