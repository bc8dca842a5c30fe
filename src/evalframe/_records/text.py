"""Showing text that users or models wrote."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    """Control characters spelt out, so that the text can't steer a terminal or break XML."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", str(text))
