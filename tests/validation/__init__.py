"""The evidence behind docs/validation.md. `python -m tests.validation` writes that page.

A section is a module `section_NAME.py` with a number `ORDER` and a function `render()` that
returns Markdown, starting with its own `##` heading.
"""
