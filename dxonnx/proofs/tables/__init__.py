"""Exact proofs for trees, linear models and small networks, behind a table's encoders and scalers.

`reading.py` reads a model once. For each seed, `pieces.py` cuts the features' ranges where the trees do, `trees.py`
prunes the trees to those, and `solver.py` bounds the scores, or hands the program of `encoding.py` to HiGHS.
"""
