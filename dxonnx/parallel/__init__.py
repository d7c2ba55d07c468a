"""Spreads a search over processes and over a Ray cluster."""
