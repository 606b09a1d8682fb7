"""Runs PyTorch programs on every target that this machine has."""

import collections
import copy
import dataclasses
import os
from unittest import mock

import pytest
import torch
from torch.utils import _pytree as pytree

import monograph
from monograph import _compile

HAS_GPU = torch.cuda.is_available() and monograph.runtime.is_available("cuda")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")

# Eager is the reference, so its convolutions must not round to TF32.
torch.backends.cudnn.allow_tf32 = False

# Where tensors go in tests that run on one target.
DEVICE = "cuda" if HAS_GPU else "cpu"
TARGETS = ["gpu"] if HAS_GPU else ["cpu", "sm_90-emulated"]
CONDS = ["auto", "native", "paired", "resident"]
# Whether PyTorch can trace a branch or loop that writes to a tensor from outside it.
WRITES_IN_BODIES = torch.__version__ >= "2.13"


def moved(tree, device):
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), tree)


def trace(module, args, kwargs=None, dynamic_shapes=None, outside=True):
    """Imports a module once, for `build` to compile for several targets."""
    return _compile._import(module, args, kwargs, (), dynamic_shapes, outside)


def build(module, target, cond="auto", check=None):
    """Returns a function that takes and returns tensors on the host, whatever the target."""
    device = "cuda" if target == "gpu" else "cpu"
    if target == "gpu":
        module = dataclasses.replace(module, weights=moved(module.weights, device), gpu=0)
    with mock.patch.dict(os.environ, {} if check is None else {"MONOGRAPH_CHECK": str(check)}):
        program = _compile.build(module, None if target == "gpu" else target, cond)

    def run(*args, **kwargs):
        results = program(*moved(args, device), **moved(kwargs, device))
        program.check()
        return moved(results, "cpu")

    run.program = program
    return run


def compile_for_library(module, args, **options):
    """Compiles for a GPU or its emulation, compares with eager, and returns the program."""
    return compile_and_verify(module, args, target=None if HAS_GPU else "sm_90-emulated", **options)


def called_libraries(program):
    """Counts the library nodes of each kind."""
    return collections.Counter(call["kind"] for call in program.report()["library_calls"])


def compile_and_verify(module, args, kwargs=None, **options):
    """Compiles for this machine's best device, compares with eager, and returns the program."""
    if isinstance(module, torch.nn.Module):
        module = copy.deepcopy(module).to(DEVICE)
    args, kwargs = moved((args, kwargs), DEVICE)
    program = monograph.compile(module, args, kwargs, **options)
    monograph.verify(program, module, args, kwargs)
    return program
