"""Numba kernels that run a traced chain of layers, forward and backward, on one core.

Activations are kept in *blocks* `[K, blocks, features × LANES]`: a block holds LANES examples, one in each lane of a
vector, with the features in torch's own order. So every lane is busy however few channels a layer has.
"""
