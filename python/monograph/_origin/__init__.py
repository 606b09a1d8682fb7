"""Keeps a program true to the Python objects that it was traced from.

A trace freezes all that it reads from Python. `bytecode` lists the names that a function may read,
and `walk` follows such names through objects. `reads` alternates the two until nothing is new.
A `survey` records the values so found, and its `sentinel` tells within microseconds that none can
have changed. Otherwise `origin` takes a new survey, follows replaced weights, and raises for any
other difference. `derivations` repacks the quantized ones.
`watched` runs a trace and surveys it, while `draws` looks out for random numbers.
"""
