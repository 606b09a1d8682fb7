"""Traces the transforms of `torch.func` down to the plain ops that they run."""

from collections.abc import Callable
from typing import Any

from torch._functorch import eager_transforms, vmap
from torch.fx.experimental import proxy_tensor

# Every transform goes by way of these.
ENTRIES: tuple[Callable[..., Any], ...] = (
    vmap.vmap_impl,
    eager_transforms.grad_and_value_impl,
    eager_transforms._vjp_with_argnums,
    eager_transforms._jvp_with_argnums,
    eager_transforms._autograd_grad,
)


def trace_below(transform: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Export records ops before they are dispatched, and so before they are transformed."""
    above: Any = proxy_tensor.get_proxy_mode()
    if above is None or not above.pre_dispatch:
        return transform(*args, **kwargs)
    below = proxy_tensor.ProxyTorchDispatchMode(
        above.tracer, above.tracing_mode, _allow_fake_constant=above._allow_fake_constant
    )
    with (
        proxy_tensor.disable_proxy_modes_tracing(),
        proxy_tensor._temp_remove_pre_dispatch_torch_function_mode(),
        below,
    ):
        return transform(*args, **kwargs)
