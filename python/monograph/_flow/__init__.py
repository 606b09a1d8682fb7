"""Traces Python's own branches and loops, where they depend on tensors.

For the length of a trace, `conversion` gives functions the code that `rewriter` has made from their
`source`. In it each branch and loop is a call of `hooks`, which runs as plain Python while its test
is a plain value or a tensor whose value is `known`.

Otherwise `branches` and `loops` trace all paths, one after another, between `markers`. They find
what a path changes by looking at the `heap`, put it back, and `merge` the outcomes into the results
of the branch or the carries of the loop. `liveness` tells which variables matter, and a `scope`
holds the `break`, `continue` or `return` that is under way. At last `outlining` moves the ops
between the markers to subgraphs. `session` puts it all together.
"""
