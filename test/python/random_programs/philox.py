"""The random generator as docs/mlir.md defines it, in NumPy."""

import math

import numpy as np

MASK = 0xFFFFFFFF


def philox(counter, key):
    """Returns the four words of Philox4x32-10. Each word is an integer or an array of them."""
    a, b, c, d = (np.asarray(word, np.uint64) for word in counter)
    for step in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (
            second >> 32 ^ b ^ np.uint64((key[0] + step * 0x9E3779B9) & MASK),
            second & MASK,
            first >> 32 ^ d ^ np.uint64((key[1] + step * 0xBB67AE85) & MASK),
            first & MASK,
        )
    return a, b, c, d


class Generator:
    def __init__(self, seed):
        self.seed, self.draws = seed, 0

    def bits(self, shape):
        """Returns the two 64-bit halves of each element's block."""
        position = np.arange(math.prod(shape), dtype=np.uint64)
        counter = position & MASK, position >> 32, self.draws & MASK, self.draws >> 32
        a, b, c, d = philox(counter, (self.seed & MASK, self.seed >> 32))
        self.draws += 1
        return (a | b << 32).reshape(shape), (c | d << 32).reshape(shape)

    def integers(self, low, high, shape):
        first, second = (half.reshape(-1).astype(object) for half in self.bits(shape))
        return (
            (low + ((first << 64 | second) * (high - low) >> 128)).astype(np.int64).reshape(shape)
        )
