"""Writes the entries of a saved generator. docs/generation.md describes `main`."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.export import Dim, ExportedProgram

from .._entry import Entry
from .._importer.export import export
from .._importer.module import Results
from .._ir.stages import Tensor, tabulate
from ._bridge import call_traced
from ._program import ProgramWriter
from ._request import Counts, Factors, Request, Sizes
from ._saved import ABOUT, REQUEST, describe
from ._tasks import Job, Task


class _Knobs(NamedTuple):
    """The settings that `main` takes. A negative one stands for its default."""

    max_new_tokens: torch.Tensor
    temperature: torch.Tensor
    top_k: torch.Tensor
    top_p: torch.Tensor
    min_p: torch.Tensor
    repetition_penalty: torch.Tensor


_INTEGERS = ("max_new_tokens", "top_k")


class _Pad(torch.nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def forward(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        count = ids.shape[0]
        return F.pad(ids, (0, self.length - count)), ids.new_full((), count)


class _Prepare(torch.nn.Module):
    """Does on the device, for one prompt, what `make_request` does on the host."""

    def __init__(self, job: Job, example: Request[torch.Tensor], sizes: Sizes) -> None:
        super().__init__()
        self.settings, self.sizes = job.settings, sizes
        self.counts = Counts(*example.counts.tolist())
        self.factors = Factors(*example.factors.tolist())
        self.longest = job.longest
        # What follows an encoder starts from the same tokens in every call.
        self.start = example.prompt[0].clone() if job.source else None
        self.rules, self.phrases = example.rules, example.phrases

    def _lengths(self, length: torch.Tensor, new_tokens: torch.Tensor) -> dict[str, Any]:
        settings, counts, most = self.settings, self.counts, self.sizes.length
        is_absolute = settings.max_new_tokens is None and settings.max_length is not None
        usual = self.longest if is_absolute else length + self.longest - counts.prompt_length
        end = torch.where(new_tokens < 0, usual, length + new_tokens.clamp(max=most))
        torch._assert_async(end > length, "the settings leave no room for a new token")
        forces = (length == 1) & bool(settings.forced_bos_token_id)
        return {
            "prefilled": length - 1 if self.sizes.chunks else 0,
            "prompt_length": length,
            "min_length": settings.shortest(length),  # type: ignore[arg-type]
            "max_length": end.clamp(max=most),
            "suppressed_first": length + forces,
            "forced_first": torch.where(forces, 1, -1),
            "forced_last": end - 1 if settings.forced_eos_token_id else -1,
        }

    def _pack(self, length: torch.Tensor, knobs: _Knobs) -> list[torch.Tensor]:
        def chosen(name: str, default: float) -> torch.Tensor:
            return torch.where(getattr(knobs, name) < 0, default, getattr(knobs, name))

        top_k, vocabulary = chosen("top_k", self.counts.top_k), self.sizes.vocabulary
        counts = self.counts._replace(
            sequences=self.settings.num_beams,
            top_k=torch.where(top_k == 0, vocabulary, top_k.clamp(max=vocabulary)),
            **self._lengths(length, knobs.max_new_tokens),
        )
        given = {n: chosen(n, v) for n, v in self.factors._asdict().items() if n in knobs._fields}
        torch._assert_async(given["repetition_penalty"] > 0, "repetition_penalty must not be 0")
        if self.settings.num_beams > 1:
            torch._assert_async(given["temperature"] == 0, "beam search cannot sample")
        zeros = torch.zeros_like(length), torch.zeros_like(knobs.temperature)
        pairs = zip(zeros, (counts, self.factors._replace(**given)), strict=True)
        return [torch.stack([zero + number for number in numbers]) for zero, numbers in pairs]

    def forward(
        self, given: list[torch.Tensor], output: torch.Tensor, knobs: list[torch.Tensor]
    ) -> list[Any]:
        """`given` has the features of some audio, or padded tokens and their count."""
        rows, source = self.sizes.rows, []
        places = torch.arange(self.sizes.length, device=output.device).repeat(rows, 1)
        if self.start is None:
            prompt, length = given
        else:
            prompt, length = self.start, output.new_full((), self.counts.prompt_length)
            mask = [torch.arange(len(given[0]), device=output.device) < n for n in given[1:]]
            source = [tensor.expand(rows, *tensor.shape) for tensor in (given[0], *mask)]
        prompt = prompt.expand(rows, -1)
        output = torch.where(places < length, prompt, output)
        tables = output, prompt, places >= 0, places, output.new_zeros(rows), self.rules
        return [*tables, *self._pack(length, _Knobs(*knobs)), source, [], self.phrases]


def _export_padding(job: Job, length: int, device: torch.device) -> ExportedProgram:
    """A decoder needs room for one token after its prompt."""
    width, most = (job.source[0].shape[1],) * 2 if job.source else (length, length - 1)
    example = torch.zeros(min(most, 2), dtype=torch.int64, device=device)
    shapes = ({0: Dim("length", min=1, max=most)},) if most > 1 else None
    return export(_Pad(width).eval(), Entry((example,), dynamic_shapes=shapes))[0]


def _add_main(writer: ProgramWriter, task: Task, job: Job, example: Request[torch.Tensor]) -> None:
    builder, device, padding = writer.builder, task.model.device, None
    if task.input_name == "input_ids":
        padding = _export_padding(job, writer.sizes.length, device)
        first = padding.graph.find_nodes(op="placeholder")[0].meta["val"]
    else:
        first = task.example_source(1)[0][0]
    inputs = {task.input_name: first, "tokens": example.output} | {
        name: (example.counts if name in _INTEGERS else example.factors)[0]
        for name in _Knobs._fields
    }

    def body(given: Tensor, tokens: Tensor, *knobs: Tensor) -> Results:
        padded = builder.call(padding, [given]).returned if padding else [given]
        prepare = _Prepare(job, example, writer.sizes)
        fields = call_traced(builder, device, prepare, padded, tokens, list(knobs))
        written, results = writer.generate(Request(*fields))
        length = results.get("lengths", results["length"])
        first = tabulate((), lambda _: length[(0,) * length.rank])
        return Results([first], {1: written["output"]})

    writer.add_entry("main", inputs, body, 0, padding.range_constraints if padding else None)


def add_artifact_entries(
    writer: ProgramWriter,
    task: Task,
    job: Job,
    options: dict[str, Any],
    example: Request[torch.Tensor],
) -> None:
    """`job` and `example` are of a call with these `options`."""
    about = describe(task, options, writer.method, writer.sizes)
    _add_main(writer, task, job, example._replace(scores=None, logits=None))
    writer.add_request_entry(REQUEST, example)
    writer.add_entry(ABOUT, {}, lambda: Results([about]), 0)
