"""Keeps what PyTorch learns about symbolic numbers on one path from being assumed on others."""

from typing import Any

from torch.fx.experimental.symbolic_shapes import ShapeEnv


def _clear_caches(shapes: Any) -> None:
    shapes._update_version_counter()
    shapes._version_counter += 1
    shapes._replacements_version_counter = getattr(shapes, "_replacements_version_counter", 0) + 1
    shapes._resimplify_floor_div_axioms = True


class Facts:
    """What was known at some time about the numbers that depend on data."""

    def __init__(self, shapes: ShapeEnv) -> None:
        self._shapes = shapes
        self._ranges = dict(shapes.var_to_range)
        self._replacements = dict(shapes.replacements)
        self._axioms = dict(shapes.axioms)
        self._assertions = {key: [*own] for key, own in shapes.deferred_runtime_asserts.items()}

    def assumptions_since(self) -> list[Any]:
        """Returns the conditions that ops have since taken on trust, for the program to check."""
        return [
            assertion.expr
            for key, assertions in self._shapes.deferred_runtime_asserts.items()
            for assertion in assertions[len(self._assertions.get(key, ())) :]
        ]

    def restore(self) -> None:
        """Forgets what has been learnt since, but for the ranges of newer symbols."""
        shapes = self._shapes
        if shapes.axioms.keys() == self._axioms.keys() and not self.assumptions_since():
            return
        for symbol in filter(shapes.is_unbacked_symint, self._ranges):
            shapes.var_to_range[symbol] = self._ranges[symbol]
        # A later trace would find the check of an equation to be true, and drop it.
        for symbol in filter(shapes.is_unbacked_symint, [*shapes.replacements]):
            if symbol not in self._replacements:
                del shapes.replacements[symbol]
        shapes.axioms = dict(self._axioms)
        shapes.deferred_runtime_asserts = {key: [*own] for key, own in self._assertions.items()}
        _clear_caches(shapes)
