"""Loads and runs the models under test. Loading them doesn't import torch."""
