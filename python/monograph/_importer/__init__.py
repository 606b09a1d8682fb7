"""Turns PyTorch programs into MLIR text in the `mg` dialect.

`export` has PyTorch trace a module to a graph of ATen ops, and `functionalize` rids that of
autocast and of writes. `graph` walks the result and calls each op's lowering from `ops`, and
`module` adds the weights and the entry points. Lowerings use the stage builder, `monograph._ir`.
"""
