"""Finds the native parts: in the installed package, or else in the checkout's build."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOTS = (_PACKAGE, _PACKAGE.parent.parent / "build")


def _find(relative: str) -> Path:
    for root in _ROOTS:
        if (root / relative).is_file():
            return root / relative
    raise FileNotFoundError(
        f"{relative} is in neither {_ROOTS[0]} nor {_ROOTS[1]}; "
        "install the package, or run `tools/dev build` in the checkout"
    )


def find_tool(name: str) -> Path:
    """Returns the path of a command such as `monograph-compile`."""
    return _find(f"bin/{name}")


def find_library() -> Path:
    """Returns the path of the runtime library."""
    return _find("lib/libmonograph.so")


def find_xla_library() -> Path:
    """Returns the path of the library through which XLA calls the runtime."""
    return _find("lib/libmonograph-xla.so")
