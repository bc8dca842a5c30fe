"""Cases and existing responses, from files, frames and lists."""

from evalframe._cases.build import as_cases, read_cases

__all__ = ["as_cases", "read_cases"]
