"""What a way of decoding leaves behind."""

from typing import Any, NamedTuple


class Outcome(NamedTuple):
    # The new values of the fields of the request that it receives.
    written: dict[str, Any]
    # The program's results. `length` is how far decoding went.
    results: dict[str, Any]
