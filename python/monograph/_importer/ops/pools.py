"""Memory pools"""

from torch import fx
from torch.export import ExportedProgram

from ... import _pool as _pool
from ..._ir.text import emit_effect, quote, writer
from ..registry import lowers, op_name


def _mark(edge: str, name: str, device: int | None = None) -> None:
    writer().pools.setdefault(name, device)
    emit_effect(f"mg.mempool.{edge} @{quote(name)}{'' if device is None else f' device {device}'}")


def _mark_torch_pool(edge: str, device: int | None, pool: int) -> None:
    _mark(edge, f"torch_pool_{pool}", device)


lowers("monograph::pool_begin")(lambda out, name: _mark("begin", name))
lowers("monograph::pool_end")(lambda out, name: _mark("end", name))
lowers("mempool::begin")(lambda out, device, pool: _mark_torch_pool("begin", device, pool))
lowers("mempool::end")(lambda out, device, pool: _mark_torch_pool("end", device, pool))


def pool_names(program: ExportedProgram) -> set[str]:
    modules = (m for m in program.graph_module.modules() if isinstance(m, fx.GraphModule))
    nodes = (node for module in modules for node in module.graph.nodes)
    return {str(node.args[0]) for node in nodes if op_name(node.target) == "monograph::pool_begin"}


class AnnotatedPools:
    """Puts a region around each run of nodes that `torch.cuda.use_mem_pool` has annotated."""

    def __init__(self, graph: fx.Graph) -> None:
        # Where the markers have survived, they say the same.
        self._has_markers = any(op_name(node.target) == "mempool::begin" for node in graph.nodes)
        self._open: tuple[int | None, int] | None = None

    def __enter__(self) -> "AnnotatedPools":
        return self

    def __exit__(self, *_: object) -> None:
        self._switch(None)

    def move_to(self, node: fx.Node) -> None:
        notes = node.meta.get("custom") or {}
        # A marker opens or closes a region of its own, which ours must not cross.
        is_marker = op_name(node.target).startswith("monograph::")
        has_pool = notes.get("mempool") is not None and not is_marker and not self._has_markers
        self._switch((notes.get("mempool_device"), notes["mempool"]) if has_pool else None)

    def _switch(self, pool: tuple[int | None, int] | None) -> None:
        if pool != self._open:
            for edge, which in (("end", self._open), ("begin", pool)):
                if which is not None:
                    _mark_torch_pool(edge, *which)
            self._open = pool
