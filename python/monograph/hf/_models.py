"""What a model says of itself, and the models that are refused on that alone."""

import inspect
from typing import Any

from transformers import GenerationMixin

from .._errors import CompileError

# The methods that choose tokens or say when to stop. The program has its own in their place.
_REPLACED = {
    *("generate", "_sample", "_prefill", "_get_logits_processor", "_get_stopping_criteria"),
    *("_prepare_generation_config", "_prepare_generated_length"),
}


def core_of(model: Any) -> Any:
    """Returns the Transformers model itself, which a wrapper such as an adapter's may hold."""
    return next((part for part in model.modules() if isinstance(part, GenerationMixin)), model)


def accepts(model: Any, argument: str) -> bool:
    return argument in inspect.signature(core_of(model).forward).parameters


def scores_any_position(model: Any) -> bool:
    """Says whether its forward pass can be told by a tensor where to apply its head."""
    parameter = inspect.signature(core_of(model).forward).parameters.get("logits_to_keep")
    return parameter is not None and "Tensor" in str(parameter.annotation)


def has_our_generate(model: Any) -> bool:
    """Says whether one of our generators has taken the place of `generate`, as for a pipeline."""
    return type(vars(model).get("generate")).__module__.startswith(f"{__package__}.")


def overridden_methods(model: Any, stock: type) -> set[str]:
    """Returns the methods for generating that a model has in place of those of `stock`."""
    core = core_of(model)
    mixins = [kind for kind in stock.__mro__ if kind.__name__.endswith("GenerationMixin")]
    names = {n for kind in mixins for n, value in vars(kind).items() if inspect.isfunction(value)}
    names -= {"generate"} if has_our_generate(core) else set()
    return {
        n for n in names if getattr(getattr(core, n), "__func__", None) is not getattr(stock, n)
    }


def require_generator(model: Any) -> None:
    if not (hasattr(model, "can_generate") and model.can_generate()):
        raise TypeError(
            f"expected a Transformers model that can generate, but got a {type(model).__name__};"
            " load it with a class such as AutoModelForCausalLM"
        )


def require_compilable(model: Any, max_length: int, stock: type) -> None:
    """`stock` is the class whose way of generating the program follows."""
    if model.training:
        raise CompileError("the model is in training mode; call model.eval() first")
    config = model.config
    if config._attn_implementation not in ("sdpa", "eager"):
        raise CompileError(
            f"the model uses {config._attn_implementation}; load it with attn_implementation='sdpa'"
        )
    if any(getattr(part, "attention_type", None) == "block_sparse" for part in model.modules()):
        raise CompileError(
            "block-sparse attention depends on how far its input is padded; load the model with"
            " attention_type='original_full'"
        )
    learned = getattr(config, "max_target_positions", None)
    if learned is None and not getattr(config, "rope_parameters", None):
        learned = getattr(config, "max_position_embeddings", None)
    if learned is not None and max_length > learned:
        raise ValueError(f"the model has {learned} positions, so max_length cannot be {max_length}")
    # A rehearsal judges the other methods, but can only do so for Transformers' usual loop.
    own = overridden_methods(model, stock)
    if stock is GenerationMixin:
        own &= _REPLACED
    if own:
        raise CompileError(
            f"{type(core_of(model)).__name__} has its own {min(own)}, which the program would not"
            " follow; compile its forward pass with monograph.compile instead"
        )
