"""Showing and keeping text that users or models wrote."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NOT_CHARACTERS = re.compile("[\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Control characters spelt out, so that the text can't steer a terminal or break XML."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", str(text))


def writable(text: str) -> str:
    """`printable`, and without the code points that UTF-8 or XML can't hold."""
    return _NOT_CHARACTERS.sub("\ufffd", printable(text.replace("\r\n", "\n")))


def well_formed(text: str) -> str:
    """Half of a surrogate pair, which no file can hold, becomes "?"."""
    return text if text.isascii() else text.encode(errors="replace").decode()
