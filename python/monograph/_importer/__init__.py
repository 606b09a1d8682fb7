"""Turns PyTorch programs into MLIR text in the `mg` dialect.

`export` has PyTorch trace a module to a graph of functional ATen ops. `graph` walks that graph and
calls each op's lowering from `ops`, and `module` adds the weights and the entry points. Lowerings
are written with the stage builder, `monograph._ir`.
"""
