"""Traces Python's own branches and loops, where they depend on tensors.

The `driver` runs the call that export traces. When that needs the value of a tensor, `conversion`
gives functions the code that `rewriter` has made from their `source`, and the call starts again.
In that code each branch and loop is a call of `hooks`, which runs as plain Python while its test is
a plain value or a tensor that is `known`. A `scope` holds the `break`, `continue` or `return` that
is under way, and `iteration` decides which loops stay loops.

Otherwise `branches` and `loops` trace all paths, one after another. They find what a path changes
by looking at the `heap`, and put it back. `merging` joins the outcomes into `forms`, whose leaves
are the results of the branch or the carries of the loop; `liveness` tells which variables matter,
`rows` stand in for lists that grow, and `rooms` bounds the tensors that do. `recording` then moves
the ops to the subgraphs of one of our `operators`. `structured` sends `torch.cond` and its like the
same way.
"""
