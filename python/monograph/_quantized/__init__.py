"""Lets a model with quantized weights be traced as it is, and keeps those weights small.

`encoding` describes such a weight in plain tensors, and has the op that widens it. `torchao` and
`compressed` read the formats of two libraries into that form, and need neither to be installed.
`substitution` has modules call the op for as long as a trace lasts. `derived` remembers what a
repacked tensor was made from, so that a program can follow its source.
"""
