"""Proofs on networks, by linear bounds and branching.

`reader` turns a graph into a `Network`. `bounds` bounds its neurons over a part of a `Space` of inputs, `duals` tunes
those bounds for one case of a claim, and `input_splits` or `neuron_splits` branches on what they leave open. `solver`
does that for a run's seeds.
"""
