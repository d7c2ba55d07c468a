"""Proofs that a seed has no finding within a constraint. `base.py` has the interface of a solver."""
