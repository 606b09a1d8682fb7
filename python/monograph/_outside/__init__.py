"""Runs the ops that a program leaves to PyTorch.

`calls` describes a call of an op as data, and makes it again from that. `collectives` does the same
for `torch.distributed`. `host` gives both to the runtime, by name. On a GPU, `rehearsal` first
tries each op outside any capture, and `watchdog` ends a call whose ranks have stopped answering.
"""
