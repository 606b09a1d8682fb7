"""Translates StableHLO to the `mg` dialect.

`reader` copies jaxlib's module into the plain objects of `syntax`, `interpreter` applies the rule
from `ops` to each op, and `module` wraps the result.
"""
