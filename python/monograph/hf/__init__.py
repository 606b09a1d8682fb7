"""Text generation with Hugging Face models, as one graph launch."""

from ._generate import Generate, compile_generate

__all__ = ["Generate", "compile_generate"]
