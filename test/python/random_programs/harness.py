"""Compiles a batch of programs as one module, and compares each with its interpreter."""

import numpy as np
from mlir_helpers import Compiled

import monograph

from .generator import module_text
from .ir import Fault
from .philox import Generator


def find_failures(programs, target, cond):
    """Returns pairs of a program and what is wrong with it."""
    try:
        compiled = Compiled(module_text(programs), target, cond, programs[0].seed + 1)
    except monograph.CompileError as error:
        if len(programs) == 1:
            return [(programs[0], str(error))]
        alone = [
            failure for program in programs for failure in find_failures([program], target, cond)
        ]
        return alone or [(programs[0], f"only in its batch: {error}")]

    failures = []
    for program in programs:
        try:
            compare(program, compiled)
        except (AssertionError, RuntimeError) as error:
            failures.append((program, str(error)))
    return failures


def compare(program, compiled):
    machine = program.start()
    for number, inputs in enumerate(program.calls):
        seed = program.seed << 31 | number
        machine.generator = Generator(seed)
        monograph.runtime.manual_seed(seed)
        arrays = [
            np.array(data, argument.type.dtype)
            for data, argument in zip(inputs, program.body.arguments, strict=True)
        ]
        try:
            expected = program.body.run(machine, inputs)
        except Fault:
            try:
                compiled(program.name, *arrays)
            except monograph.DeviceFault:
                # What a faulted call leaves in the state is not defined.
                if machine.state:
                    return
                continue
            raise AssertionError(f"call {number} should have faulted") from None

        # An input is either overwritten by a result or left as it was.
        after, returned = list(inputs), []
        for data, argument in zip(expected, program.overwrites, strict=True):
            if argument is None:
                returned.append(data)
            else:
                after[argument] = data
        actual = compiled(program.name, *arrays)
        for kind, pairs in [("result", (actual, returned)), ("input", (arrays, after))]:
            for position, (got, wanted) in enumerate(zip(*pairs, strict=True)):
                assert got.shape == wanted.shape, f"{kind} {position} has shape {got.shape}"
                np.testing.assert_array_equal(got, wanted, f"call {number}, {kind} {position}")
