"""Random programs agree with their interpreters. `python -m random_programs` runs more of them."""

import itertools

import pytest
from mlir_helpers import CONDS, SHARED_CONDS, TARGETS
from random_programs import varying
from random_programs.generator import generate
from random_programs.harness import find_failures

MODES = [*itertools.product(TARGETS, CONDS), *itertools.product(TARGETS[-1:], SHARED_CONDS)]


def check(seeds, target, cond):
    failures = find_failures([generate(seed) for seed in seeds], target, cond)
    assert not failures, "\n".join(f"seed {program.seed}: {text}" for program, text in failures)


@pytest.mark.parametrize(("target", "cond"), MODES)
def test_programs_of_its_own_for_each_mode(target, cond):
    first = 50 * MODES.index((target, cond))
    check(range(first, first + 50), target, cond)


@pytest.mark.full
@pytest.mark.parametrize("first", range(1000, 1500, 20))
@pytest.mark.parametrize(("target", "cond"), MODES)
def test_the_same_programs_in_every_mode(first, target, cond):
    check(range(first, first + 20), target, cond)


def test_a_wrong_result_is_found():
    programs = [generate(seed) for seed in range(10)]
    for program in programs:
        program.text = program.text.replace("arith.addi", "arith.subi")
    assert find_failures(programs, TARGETS[0], "auto")


def check_varying(seeds, target, cond):
    failures = varying.find_failures([varying.Program(seed) for seed in seeds], target, cond)
    assert not failures, "\n".join(f"seed {program.seed}: {text}" for program, text in failures)


@pytest.mark.parametrize(("target", "cond"), MODES)
def test_programs_whose_shapes_vary(target, cond):
    first = 9 * MODES.index((target, cond))
    check_varying(range(first, first + 9), target, cond)


@pytest.mark.full
@pytest.mark.parametrize("first", range(1000, 1150, 15))
@pytest.mark.parametrize(("target", "cond"), MODES)
def test_the_same_varying_programs_in_every_mode(first, target, cond):
    check_varying(range(first, first + 15), target, cond)


def test_padding_that_reaches_a_result_is_found(monkeypatch):
    in_buckets = varying.in_buckets
    monkeypatch.setattr(varying, "in_buckets", lambda *a: in_buckets(*a).replace("slt", "sle"))
    assert varying.find_failures(
        [varying.Program(seed) for seed in range(1, 6)], TARGETS[0], "auto"
    )


def test_a_program_that_ptxas_would_miscompile():
    check([20332], TARGETS[-1], "auto")


def test_a_program_whose_idle_blocks_would_read_past_their_shared_memory():
    check([31500], TARGETS[-1], "grid")
