"""Says which op cannot be compiled, and where."""

from ..._errors import CompileError
from ..._ir.text import Location, Unsupported


def refuse(location: Location | None, subject: str, problem: Unsupported) -> CompileError:
    return CompileError(f"cannot compile:\n  {location or Location()}: {subject} {problem}")
