"""Text generation with Hugging Face models, as one graph launch."""

from ._api import compile_generate, load
from ._generate import Generate

__all__ = ["Generate", "compile_generate", "load"]
