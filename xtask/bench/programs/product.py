"""Multiplies matrices whose products round, so that fused and plain arithmetic give other results."""

import hashlib

import numpy
from numpy.core._multiarray_umath import __cpu_features__ as features

if features["AVX2"]:
    print("# AVX2")
matrix = numpy.random.default_rng(1).random((1000, 1000))
product = matrix
for _ in range(20):
    product = product @ matrix / 500
print(hashlib.sha256(product.tobytes()).hexdigest())
