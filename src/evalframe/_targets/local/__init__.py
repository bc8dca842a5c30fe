"""An open model on this computer, served by llama.cpp."""

from evalframe._targets.local.target import local

__all__ = ["local"]
