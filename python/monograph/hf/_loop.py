"""Writes the loop of greedy search and sampling, which takes one token in each trip."""

from collections.abc import Sequence
from typing import Any

from .._ir import regions
from .._ir.affine import Point, Position
from .._ir.scalar import Scalar, where
from .._ir.stages import Tensor, reduce, scatter, tabulate
from ._chooser import Chooser
from ._decoder import Decoder, columns, scalar
from ._outcome import Outcome


class TokenLoop:
    """It carries a position, its tokens, the rows that go on, the output, and the tokens seen.

    After those come the tables of scores and logits that are asked for, and the caches.
    """

    def __init__(self, decoder: Decoder, chooser: Chooser) -> None:
        self._decoder, self._chooser = decoder, chooser
        self._request, self._counts = chooser.request, chooser.counts
        self._rows = self._request.prompt.shape[:1]
        self._recorded = [name for name in ("scores", "logits") if getattr(self._request, name)]

    def _goes_on(self, at: Tensor, token: Tensor, is_live: Tensor, *_: Tensor) -> Tensor:
        any_live = reduce("or", (), self._rows, lambda _, k: is_live[k])
        return scalar(lambda: any_live[()] & (at[()] + 1 < self._counts.max_length[()]))

    def _advance(
        self, chosen: Tensor, place: Tensor, is_live: Tensor, output: Tensor
    ) -> list[Tensor]:
        """Returns the tokens to read next, the rows that go on, and the output."""
        request, counts, rows = self._request, self._counts, self._rows

        def is_in_prompt() -> Scalar:
            return place[()] < counts.prompt_length[()]

        def written(i: Point) -> Scalar:
            given = request.prompt[i[0], place[()]]
            token = where(is_in_prompt() & (given >= 0), given, chosen[i])
            return where(is_live[i] | counts.pads[()].eq(0), token, counts.pad_token[()])

        def readable(i: Point) -> Scalar:
            """The padding token need not be in the model's vocabulary."""
            is_known = (tokens[i] >= 0) & (tokens[i] < request.rules.numel)
            return where(is_in_prompt() | is_known, tokens[i], 0)

        def write(i: Point) -> tuple[Scalar, list[Position]]:
            return tokens[i], [i[0], place[()]]

        tokens = tabulate(rows, written)
        output = scatter(output, rows, write)
        stops = self._chooser.stops(tokens, output, place)
        stays_live = tabulate(rows, lambda i: is_live[i] & (is_in_prompt() | ~stops[i]))
        return [tabulate(rows, readable), stays_live, output]

    def _trip(
        self,
        at: Tensor,
        token: Tensor,
        is_live: Tensor,
        output: Tensor,
        seen: Tensor,
        *rest: Tensor,
    ) -> list[Tensor]:
        """Reads the token at position `at`, and writes the next."""
        chooser, count = self._chooser, len(self._recorded)
        logits, *caches = self._decoder.step(token.reshape((*self._rows, 1)), at, rest[count:])
        if chooser.method.repetition_penalty:
            seen = scatter(
                seen, self._rows, lambda i: (True, [i[0], self._penalized(token, at, i)])
            )
        place = at.map(lambda n: n + 1)
        values = {"logits": logits, "scores": chooser.adjust(logits, output, place, seen)}
        tables = [
            chooser.record(table, values[name], place)
            for name, table in zip(self._recorded, rest, strict=False)
        ]
        advanced = self._advance(chooser.choose(values["scores"]), place, is_live, output)
        return [place, *advanced, seen, *tables, *caches]

    def _penalized(self, token: Tensor, at: Tensor, i: Point) -> Scalar:
        return where(at[()] >= self._request.unpenalized[i], token[i], -1)

    def write(self, caches: Sequence[Tensor]) -> Outcome:
        request, at = self._request, self._counts.prefilled
        start = [
            at,
            columns(request.prompt, at, 1).reshape(self._rows),
            tabulate(self._rows, lambda i: i[0].value() < self._counts.sequences[()]),
            request.output,
            # The loop marks the rest as it reads them.
            self._chooser.seen(request.prompt, at),
            *(getattr(request, name) for name in self._recorded),
            *caches,
        ]
        last, _, _, output, _, *rest = regions.while_loop(self._goes_on, self._trip, start)
        tables: dict[str, Any] = {name: rest.pop(0) for name in self._recorded}
        request = request._replace(output=output, caches=rest, **tables)
        return Outcome(request, {"length": last.map(lambda n: n + 1)})
