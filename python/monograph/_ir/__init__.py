"""Builds MLIR text in the `mg` dialect, for any front end. It needs only the standard library.

`stages` makes tensors, `scalar` their elements and `affine` their indices, and `regions` makes
branches and loops. All of them write through `text`.
"""
