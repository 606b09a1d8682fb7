"""Builds the program that generates: the encoder, the prefill loop and the decode loop.

Prefill runs the prompt through the model a chunk at a time, long chunks first, so a prompt of any
length needs the same program. The last chunk runs on past the prompt, which is harmless: the
causal mask hides those positions of the caches until decoding has written them again.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._entry import Entry
from .._importer.export import definition, export
from .._importer.module import ImportedModule, ModuleBuilder, Results
from .._importer.tracing import tracing_lock
from .._importer.types import element_type
from .._ir import regions
from .._ir.affine import Point, Position
from .._ir.dtypes import DType
from .._ir.scalar import Scalar, convert, where
from .._ir.stages import Tensor, full, reduce, scatter, tabulate
from .._origin.survey import Survey
from .._origin.watched import trace_watched
from . import _choice, _steps
from ._choice import Rule
from ._models import core_of
from ._rehearsal import rehearse

_T = TypeVar("_T")


class Request(NamedTuple, Generic[_T]):
    """The program's arguments. The first five have a row for each sequence."""

    # Receives each token as soon as it is chosen.
    output: _T
    # A negative token is a gap for the model to fill.
    prompt: _T
    mask: _T
    positions: _T
    # How many tokens at the start of the prompt the repetition penalty skips.
    unpenalized: _T
    # A byte of `Rule`s for each token.
    rules: _T
    # The `Counts` and the `Factors`.
    counts: _T
    factors: _T


class Counts(NamedTuple, Generic[_T]):
    sequences: _T
    # The tokens of the prompt that go through prefill.
    prefilled: _T
    prompt_length: _T
    min_length: _T
    max_length: _T
    pad_token: _T
    top_k: _T


class Factors(NamedTuple, Generic[_T]):
    repetition_penalty: _T
    temperature: _T
    top_p: _T


@dataclasses.dataclass(frozen=True)
class Method:
    """The choices that change the program. Every other setting is an argument."""

    samples: bool
    penalizes: bool
    makes_finite: bool


@dataclasses.dataclass(frozen=True)
class TracedModel:
    decode: ExportedProgram
    # A decoder has a step for each length of chunk, and a model with an encoder has that.
    prefill: dict[int, ExportedProgram]
    encode: ExportedProgram | None
    caches: list[torch.Tensor]
    vocabulary: int
    survey: Survey


def _result_examples(program: ExportedProgram, device: torch.device) -> list[torch.Tensor]:
    outputs = pytree.tree_leaves(program.graph.output_node().args)
    # The new values of mutated buffers come first.
    fakes = (node.meta["val"] for node in outputs[-len(program.graph_signature.user_outputs) :])
    return [torch.empty(fake.shape, dtype=fake.dtype, device=device) for fake in fakes]


def _choose_chunks(device: torch.device, batch: int, length: int) -> list[int]:
    """A GPU runs a short chunk in about the time of one token, but a CPU pays for each."""
    if device.type != "cuda":
        return [min(length, 16)]
    chunks = [min(length, 64)]
    # Each is another trace, so it must be much longer than the last.
    for tokens in (384, 2048):
        if (chunk := min(length, tokens // batch)) > 4 * chunks[-1]:
            chunks.append(chunk)
    return chunks


def trace(model: Any, batch: int, length: int, source: Sequence[torch.Tensor]) -> TracedModel:
    """Exports the model's steps. `source` has examples of what its encoder takes."""
    caches = _steps.empty_caches(model, batch, length, source)
    rehearse(model, caches, source)
    chunks = [] if source else _choose_chunks(model.device, batch, length)

    def export_step(count: int, encoded: list[torch.Tensor]) -> ExportedProgram:
        tokens = torch.zeros((batch, count), dtype=torch.int64, device=model.device)
        mask = tokens.new_ones((batch, length), dtype=torch.bool)
        inputs = (tokens, tokens, mask, tokens.new_zeros(()), caches, encoded, list(source[1:]))
        program = export(_steps.Step(model).eval(), Entry(inputs))[0]
        # They would keep a second set of caches alive.
        program.example_inputs = None
        return program

    def export_all() -> list[ExportedProgram]:
        """Returns the decoding step, and then the encoder or else the prefill steps."""
        with tracing_lock, _steps.traceable_experts(model), _steps.fixed_rotations(model, length):
            if not source:
                return [export_step(count, []) for count in (1, *chunks)]
            encode = export(_steps.Encode(model).eval(), Entry(source))[0]
            return [export_step(1, _result_examples(encode, model.device)), encode]

    # Each call reads the settings anew.
    settings = [(id(owner), "generation_config") for owner in (model, core_of(model))]
    location = definition(model.forward)
    (decode, *others), survey = trace_watched(export_all, model, location, ignored=settings)
    prefill, encode = ({}, others[0]) if source else (dict(zip(chunks, others, strict=True)), None)
    vocabulary = _result_examples(decode, torch.device("meta"))[0].shape[1]
    shapes = [cache.to("meta") for cache in caches]
    return TracedModel(decode, prefill, encode, shapes, vocabulary, survey)


def _scalar(element: Callable[[], Scalar]) -> Tensor:
    return tabulate((), lambda _: element())


def _unpack(vector: Tensor) -> list[Tensor]:
    return [_scalar(functools.partial(vector.__getitem__, n)) for n in range(vector.numel)]


class _Generation:
    """Writes the body of the program."""

    def __init__(
        self, builder: ModuleBuilder, model: TracedModel, method: Method, *arguments: Tensor
    ) -> None:
        self._builder, self._model, self._method = builder, model, method
        self._request = Request(*arguments[: len(Request._fields)])
        self._counts = Counts(*_unpack(self._request.counts))
        self._factors = Factors(*_unpack(self._request.factors))
        self._batch, self._length = self._request.prompt.shape
        source = arguments[len(Request._fields) :]
        encoded = builder.call(model.encode, source).returned if model.encode else []
        self._context = [*encoded, *source[1:]]

    def _columns(self, table: Tensor, start: Tensor, count: int) -> Tensor:
        return tabulate((self._batch, count), lambda i: table[i[0], i[1] + start[()]])

    def _step(
        self, program: ExportedProgram, tokens: Tensor, start: Tensor, caches: Sequence[Tensor]
    ) -> list[Tensor]:
        positions = self._columns(self._request.positions, start, int(tokens.shape[1]))
        inputs = [tokens, positions, self._request.mask, start, *caches, *self._context]
        return self._builder.call(program, inputs).returned

    def _run_chunks(self, chunk: int, leftover: int, *carries: Tensor) -> list[Tensor]:
        """Prefills until at most `leftover` tokens remain. It carries a count and the caches."""

        def goes_on(filled: Tensor, *_: Tensor) -> Tensor:
            return filled.map(lambda n: n + leftover < self._counts.prefilled[()])

        def run_chunk(filled: Tensor, *caches: Tensor) -> list[Tensor]:
            start = filled.map(lambda n: n.min(self._length - chunk))
            tokens = self._columns(self._request.prompt, start, chunk)
            _, *written = self._step(self._model.prefill[chunk], tokens, start, caches)
            return [filled.map(lambda n: n + chunk), *written]

        return regions.while_loop(goes_on, run_chunk, carries)

    def _prefill(self) -> list[Tensor]:
        empty = [full(cache.shape, 0, element_type(cache.dtype)) for cache in self._model.caches]
        carries, chunks = [full((), 0, DType.I64), *empty], sorted(self._model.prefill)
        for chunk in reversed(chunks):
            carries = self._run_chunks(chunk, 0 if chunk == chunks[0] else chunk // 2, *carries)
        return carries[1:]

    def _seen_in_prompt(self) -> Tensor:
        """Marks the tokens that prefill has read. Decoding marks the rest as it reads them."""

        def mark(i: Point) -> tuple[bool, list[Position]]:
            at = i[1].value()
            is_read = (at >= self._request.unpenalized[i[0]]) & (at < self._counts.prefilled[()])
            return True, [i[0], where(is_read, self._request.prompt[i], -1)]

        none = full((self._batch, self._model.vocabulary), False, DType.BOOL)
        return scatter(none, (self._batch, self._length), mark)

    def _banned_rules(self, place: Scalar) -> Scalar:
        def rule(condition: Scalar, flag: Rule) -> Scalar:
            return where(condition, convert(flag.value, DType.U8), 0)

        first = self._counts.prompt_length[()]
        after_prompt = (
            rule(place.eq(first), Rule.SUPPRESSED_AT_FIRST)
            | rule(place < self._counts.min_length[()], Rule.STOPS)
            | Rule.SUPPRESSED.value
        )
        return where(place < first, Rule.UNFIT_FOR_GAP.value, after_prompt)

    def _choose(self, logits: Tensor, place: Tensor, seen: Tensor) -> Tensor:
        scores, factors = logits.to(DType.F32), self._factors
        if self._method.penalizes:
            scores = _choice.penalize(scores, seen, factors.repetition_penalty)
        if self._method.makes_finite:
            scores = _choice.make_finite(scores)
        scores = _choice.ban(scores, self._request.rules, place.map(self._banned_rules))
        if self._method.samples:
            return _choice.sample(scores, factors.temperature, self._counts.top_k, factors.top_p)
        return _choice.greedy(scores)

    def _keep_decoding(self, at: Tensor, token: Tensor, is_live: Tensor, *_: Tensor) -> Tensor:
        any_live = reduce("or", (), [self._batch], lambda _, k: is_live[k])
        return _scalar(lambda: any_live[()] & (at[()] + 1 < self._counts.max_length[()]))

    def _decode(
        self,
        at: Tensor,
        token: Tensor,
        is_live: Tensor,
        output: Tensor,
        seen: Tensor,
        *caches: Tensor,
    ) -> list[Tensor]:
        """Reads the token at position `at`, and writes the next."""
        counts, rows = self._counts, [self._batch]
        logits, *new_caches = self._step(self._model.decode, token.reshape((*rows, 1)), at, caches)
        if self._method.penalizes:
            seen = scatter(seen, rows, lambda i: (True, [i[0], token[i]]))
        place = at.map(lambda n: n + 1)
        chosen = self._choose(logits, place, seen)

        def is_in_prompt() -> Scalar:
            return place[()] < counts.prompt_length[()]

        def next_token(i: Point) -> Scalar:
            given = self._request.prompt[i[0], place[()]]
            return where(is_in_prompt() & (given >= 0), given, chosen[i])

        following = tabulate(rows, next_token)

        def stays_live(i: Point) -> Scalar:
            stops = (self._request.rules[following[i]] & Rule.STOPS.value).ne(0)
            return is_live[i] & (is_in_prompt() | ~stops)

        def record(i: Point) -> tuple[Scalar, list[Position]]:
            """The model never reads the padding token, which need not be in its vocabulary."""
            return where(is_live[i], following[i], counts.pad_token[()]), [i[0], place[()]]

        output = scatter(output, rows, record)
        return [place, following, tabulate(rows, stays_live), output, seen, *new_caches]

    def write(self) -> Results:
        """The program returns the length of the sequences."""
        at = self._counts.prefilled
        start = [
            at,
            self._columns(self._request.prompt, at, 1).reshape([self._batch]),
            tabulate([self._batch], lambda i: i[0].value() < self._counts.sequences[()]),
            self._request.output,
            self._seen_in_prompt(),
            *self._prefill(),
        ]
        last, _, _, output, *_ = regions.while_loop(self._keep_decoding, self._decode, start)
        return Results([last.map(lambda n: n + 1)], {Request._fields.index("output"): output})


def import_generation(
    model: Any,
    traced: TracedModel,
    method: Method,
    request: Request[torch.Tensor],
    source: Sequence[torch.Tensor],
) -> ImportedModule:
    """Returns a module whose entry takes the fields of a request and then the encoder's inputs."""
    programs = [step for step in (traced.decode, *traced.prefill.values(), traced.encode) if step]
    builder = ModuleBuilder(programs, model, traced.survey)
    inputs = request._asdict() | dict(zip(("source", "source_mask"), source, strict=False))
    structure = pytree.tree_structure((tuple(inputs), {})), pytree.tree_structure(0)
    generation = functools.partial(_Generation, builder, traced, method)
    builder.add_function(
        "main", inputs, lambda *a: generation(*a).write(), structure, definition(model.forward)
    )
    return builder.finish()
