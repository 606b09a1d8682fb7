"""The arguments of a program that generates, and how a job becomes them."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F

from ._caches import Slot
from ._choice import Rule
from ._method import Method
from ._settings import EARLY_STOPPING
from ._staging import Staging, Table
from ._streaming import UNWRITTEN
from ._tasks import Job, Task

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
    # What the encoder takes.
    source: Sequence[_T] = ()
    # The model's caches, if the caller keeps them from call to call.
    caches: Sequence[_T] = ()
    # The rest are there if the method needs them.
    phrases: _T | None = None
    embeddings: _T | None = None
    # These receive a table for each new token.
    scores: _T | None = None
    logits: _T | None = None
    # The length of each row's audio, and the `Walk` through it.
    frames: _T | None = None
    walk: _T | None = None


class Counts(NamedTuple, Generic[_T]):
    sequences: _T
    # The tokens of the prompt that the caches hold already, and that they hold after prefill.
    reused: _T
    prefilled: _T
    prompt_length: _T
    min_length: _T
    max_length: _T
    # The places where these rules apply, or -1.
    suppressed_first: _T
    forced_first: _T
    forced_last: _T
    # Whether a sequence that has ended gets the padding token, or goes on with the others.
    pads: _T
    pad_token: _T
    top_k: _T
    early_stopping: _T


class Factors(NamedTuple, Generic[_T]):
    repetition_penalty: _T
    # It is 0 in a call that does not sample.
    temperature: _T
    top_p: _T
    min_p: _T
    length_penalty: _T


@dataclasses.dataclass(frozen=True)
class Sizes:
    """What a program was compiled for."""

    rows: int
    length: int
    vocabulary: int
    # The lengths in which prefill takes the prompt. With none, decoding reads it token by token.
    chunks: tuple[int, ...]
    # The caches that the caller keeps.
    kept: tuple[Slot, ...]
    is_recurrent: bool
    leftovers: tuple[int, ...] = ()

    def leftover(self, chunk: int) -> int:
        """Returns how many tokens prefill leaves to the chunks that are shorter than this."""
        return self.leftovers[self.chunks.index(chunk)]


@functools.lru_cache(maxsize=8)
def _rule_table(
    vocabulary: int, device: torch.device, *tokens_by_rule: tuple[int, ...]
) -> torch.Tensor:
    """Takes the tokens of each rule in turn, but for a gap those that do fit."""
    table = torch.full((vocabulary,), Rule.UNFIT_FOR_GAP.value, dtype=torch.uint8, device="cpu")
    for rule, tokens in zip(Rule, tokens_by_rule, strict=True):
        table[[token for token in set(tokens) if 0 <= token < vocabulary]] ^= rule.value
    return table.to(device)


def _rules(job: Job, vocabulary: int, device: torch.device) -> torch.Tensor:
    settings = job.settings
    for name in ("forced_bos_token_id", "forced_eos_token_id"):
        if not all(0 <= token < vocabulary for token in getattr(settings, name)):
            raise ValueError(f"{name} is not in the vocabulary of {vocabulary} tokens")
    return _rule_table(
        vocabulary,
        device,
        *(settings.eos_token_id, settings.suppress_tokens, settings.begin_suppress_tokens),
        *(job.gap_tokens, settings.bad_tokens),
        *(settings.forced_bos_token_id, settings.forced_eos_token_id),
    )


def _phrase_table(phrases: Sequence[Sequence[int]], count: int, width: int) -> torch.Tensor:
    rows = [*phrases, *[()] * (count - len(phrases))]
    return torch.tensor([[-1] * (width - len(row)) + list(row) for row in rows], device="cpu")


def _count(job: Job, end: int, sizes: Sizes) -> Counts[int]:
    settings, (prompts, length) = job.settings, job.prompt.shape
    # Only the second token of a sequence can be forced, and the one after it then counts as first.
    forces = bool(settings.forced_bos_token_id) and length - job.embedded <= 1
    return Counts(
        sequences=prompts * settings.copies,
        reused=0,
        prefilled=length - 1 if sizes.chunks else 0,
        prompt_length=length,
        min_length=settings.shortest(length),
        max_length=end,
        suppressed_first=length + forces,
        forced_first=job.embedded + 1 if forces else -1,
        forced_last=job.longest - 1 if settings.forced_eos_token_id else -1,
        pads=settings.pads,
        pad_token=settings.padding,
        top_k=settings.top_k if 0 < settings.top_k < sizes.vocabulary else sizes.vocabulary,
        early_stopping=EARLY_STOPPING.index(settings.early_stopping),
    )


@functools.lru_cache(maxsize=8)
def _unpadded(rows: int, length: int) -> tuple[Table, Table]:
    """Returns the mask and the positions that all texts without padding share."""
    mask = np.broadcast_to(True, (rows, length))
    return mask, np.broadcast_to(np.arange(length, dtype=np.int64), mask.shape)


def _padded(given: Table, length: int) -> tuple[Table, Table]:
    """Returns the mask and the positions of a text whose prompt has the `given` mask."""
    start, mask = given.shape[1], np.ones((len(given), length), np.bool_)
    mask[:, :start] = given
    # As in Transformers, padding has position 0, and new tokens count on from the last.
    positions = (mask.cumsum(1, np.int64) - 1) * mask
    positions[:, start:] = positions[:, start - 1, None] + np.arange(1, length - start + 1)
    return mask, positions


class Text(NamedTuple):
    """A job's prompt, with the rows and the length of the program. It is on the host."""

    tokens: Table
    mask: Table
    positions: Table
    counts: Counts[int]

    @classmethod
    def of(cls, job: Job, end: int, sizes: Sizes) -> "Text":
        if sizes.is_recurrent and not (job.mask[:, -1].all() and job.mask.int().diff().ge(0).all()):
            raise ValueError("a model with a recurrent state takes padding only on the left")
        prompts, prompt, mask = _prompts_of_rows(job, sizes), job.prompt.numpy(), job.mask.numpy()
        tokens = np.full((sizes.rows, sizes.length), UNWRITTEN, np.int64)
        tokens[:, : prompt.shape[1]] = prompt.take(prompts, 0)
        tables = _unpadded(*tokens.shape) if mask.all() else _padded(mask[prompts], sizes.length)
        return cls(tokens, *tables, _count(job, end, sizes))

    def count_shared(self, other: "Text", most: int) -> int:
        """Returns in how many of the first positions, up to `most`, all rows are as the other's."""
        pairs = (self.tokens, other.tokens), (self.mask, other.mask)
        for own, others in (*pairs, (self.positions, other.positions)):
            if most and own is not others:
                differs = (own[:, :most] != others[:, :most]).any(0)
                most = first if differs[first := int(differs.argmax())] else most
        return most


def _prompts_of_rows(job: Job, sizes: Sizes) -> list[int]:
    prompts = [n for n in range(job.prompt.shape[0]) for _ in range(job.settings.copies)]
    return prompts + [0] * (sizes.rows - len(prompts))


def _spread(tensor: torch.Tensor, job: Job, sizes: Sizes) -> torch.Tensor:
    """Gives each prompt its rows, and fills the batch up with copies of the first."""
    if job.settings.copies > 1:
        tensor = tensor.repeat_interleave(job.settings.copies, 0)
    return torch.cat([tensor, tensor[:1].expand(sizes.rows - len(tensor), *tensor.shape[1:])])


def make_request(
    task: Task, job: Job, text: Text, method: Method, sizes: Sizes, staging: Staging | None = None
) -> Request[torch.Tensor]:
    """Returns the program's arguments, but for the caches."""
    settings, device = job.settings, staging.device if staging else task.model.device
    factors = Factors(
        settings.repetition_penalty,
        settings.temperature if settings.do_sample else 0,
        settings.top_p,
        settings.min_p,
        settings.length_penalty,
    )
    phrases = embeddings = frames = walk = None
    source = [_spread(tensor.to(device), job, sizes) for tensor in job.source]
    if job.walk:
        frames = _spread(torch.tensor(job.frames, device=device), job, sizes)
        walk = torch.tensor(job.walk, device=device)
        room = method.windows * task.example_source(0)[0].shape[2]
        source = [F.pad(source[0], (0, room - source[0].shape[2]))]
    if method.bad_words_ids:
        phrases = _phrase_table(settings.bad_phrases, *method.bad_words_ids).to(device)
    if job.embeddings is not None:
        embeddings = job.embeddings.detach().to(device, task.model.dtype)
        embeddings = _spread(F.pad(embeddings, (0, 0, 0, sizes.length - job.embedded)), job, sizes)
    scores, logits = (
        torch.empty((steps, sizes.rows, sizes.vocabulary), dtype=torch.float32, device=device)
        if steps
        else None
        for steps in (method.output_scores, method.output_logits)
    )
    tables = {
        "output": text.tokens,
        "prompt": np.where(text.tokens == UNWRITTEN, 0, text.tokens),
        "mask": text.mask,
        "positions": text.positions,
        "unpenalized": task.count_unpenalized(job).take(_prompts_of_rows(job, sizes)),
        "counts": np.array(text.counts, np.int64),
        "factors": np.array(factors, np.float32),
    }
    sent: Mapping[str, Any] = (
        staging.send(tables)
        if staging
        else {n: torch.tensor(table, device=device) for n, table in tables.items()}
    )
    return Request(
        **sent,
        rules=_rules(job, sizes.vocabulary, device),
        source=source,
        phrases=phrases,
        embeddings=embeddings,
        scores=scores,
        logits=logits,
        frames=frames,
        walk=walk,
    )


def tensors_of(request: Request[_T]) -> list[_T]:
    """Returns the tensors of a request, in the order in which the program takes them."""
    tensors: list[Any] = []
    for value in request:
        if isinstance(value, (list, tuple)):
            tensors += value
        elif value is not None:
            tensors.append(value)
    return tensors


def by_name(request: Request[_T]) -> dict[str, _T]:
    """Is `tensors_of` with their names."""
    named: dict[str, _T] = {}
    for name, value in request._asdict().items():
        if isinstance(value, list | tuple):
            named |= {f"{name}.{number}": item for number, item in enumerate(value)}
        elif value is not None:
            named[name] = value
    return named
