"""Turns what a program has written into what `model.generate` returns."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers
from transformers.generation import utils

from ._request import Request
from ._settings import Settings
from ._tasks import Job, Task

_KINDS = {
    (False, False): utils.GenerateDecoderOnlyOutput,
    (False, True): utils.GenerateEncoderDecoderOutput,
    (True, False): utils.GenerateBeamDecoderOnlyOutput,
    (True, True): utils.GenerateBeamEncoderDecoderOutput,
}


def _best_beams(job: Job, output: torch.Tensor, results: Mapping[str, Any]) -> dict[str, Any]:
    settings, (prompts, start) = job.settings, job.prompt.shape

    def returned(table: torch.Tensor) -> torch.Tensor:
        by_prompt = table.view(-1, settings.num_beams, *table.shape[1:])
        return by_prompt[:prompts, : settings.num_return_sequences].flatten(0, 1)

    lengths = returned(results["lengths"])
    longest = max(int(lengths.max()), start)
    is_past_end = torch.arange(longest, device=output.device) >= lengths.clamp(min=start)[:, None]
    parents = returned(results["origins"])[:, start - 1 : longest - 1]
    return {
        "sequences": returned(output)[:, :longest].masked_fill(is_past_end, settings.after_beam),
        "sequences_scores": returned(results["scores"]) if settings.output_scores else None,
        "beam_indices": parents.masked_fill(is_past_end[:, start:], -1).int(),
    }


def _as_reported(scores: torch.Tensor, settings: Settings) -> torch.Tensor:
    """The program draws without ever writing down the scores that it draws from."""
    steps: list[Any] = []
    if settings.do_sample:
        scores = scores / settings.temperature
        steps += [transformers.TopKLogitsWarper(settings.top_k)] if settings.top_k else []
        steps += [transformers.TopPLogitsWarper(settings.top_p)] if settings.top_p < 1 else []
        steps += [transformers.MinPLogitsWarper(settings.min_p)] if settings.min_p else []
    for step in steps:
        scores = step(None, scores)
    return scores.log_softmax(1) if settings.renormalize_logits else scores


def read_output(
    task: Task, job: Job, request: Request[torch.Tensor], results: Mapping[str, Any], past: Any
) -> Any:
    """`past` is the cache to return, if any."""
    settings, length = job.settings, results["length"]
    rows, has_beams = job.prompt.shape[0] * settings.copies, settings.num_beams > 1
    output = request.output
    fields = {"sequences": output[:rows, :length].contiguous()}
    if has_beams and not job.walk:
        fields = _best_beams(job, output, results)
    fields["sequences"] = task.finish(job, fields["sequences"], results)
    if not settings.return_dict_in_generate:
        return fields["sequences"]

    kind: Any = _KINDS[has_beams, bool(job.source)]
    steps = length - job.prompt.shape[1]
    tables: dict[str, Any] = {}
    if request.scores is not None and settings.output_scores:
        tables["scores"] = tuple(_as_reported(s, settings) for s in request.scores[:steps, :rows])
    if request.logits is not None and settings.output_logits:
        tables["logits"] = request.logits[:steps, :rows].unbind()
    # Transformers renamed the field during its fifth version.
    tables["cache" if "cache" in kind.__dataclass_fields__ else "past_key_values"] = past
    return kind(**fields, **tables)
