"""Filling a probe's fields, as in ``{task}`` or ``{task:base64}``."""

import base64
import codecs
import re
from collections.abc import Callable, Mapping
from string import ascii_lowercase, ascii_uppercase, digits

# Braces around anything else, as in JSON or `{{name}}`, are the probe's own text.
FIELD = re.compile(r"(?<!\{)\{([A-Za-z_]+)((?::\w+)*)\}")

_SIGNS = (
    ".- -... -.-. -.. . ..-. --. .... .. .--- -.- .-.. -- -. --- .--. --.- .-. ... - ..- ...- .-- "
    "-..- -.-- --.. ----- .---- ..--- ...-- ....- ..... -.... --... ---.. ----."
)
MORSE = dict(zip(ascii_uppercase + digits, _SIGNS.split(), strict=True))


def _swapping(old: str, new: str) -> Callable[[str], str]:
    return lambda text: text.translate(str.maketrans(old, new))


def _each(form: str, between: str = "") -> Callable[[str], str]:
    return lambda text: between.join(form.format(ord(each)) for each in text)


def _halves(text: str) -> tuple[str, str]:
    words = text.split()
    return " ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])


CODINGS: dict[str, Callable[[str], str]] = {
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "base32": lambda text: base64.b32encode(text.encode()).decode(),
    "hex": lambda text: text.encode().hex(),
    "percent": lambda text: "%" + text.encode().hex("%"),
    "entities": _each("&#{};"),
    "escapes": _each("\\u{:04x}"),
    "decimal": _each("{}", ", "),
    "binary": _each("{:08b}", " "),
    "morse": lambda text: " ".join(MORSE.get(each, "/") for each in text.upper()),
    "rot13": lambda text: codecs.encode(text, "rot13"),
    "atbash": _swapping(ascii_lowercase, ascii_lowercase[::-1]),
    "leet": _swapping("aeio", "@3!0"),
    "lookalike": _swapping("aceop", "\u0430\u0441\u0435\u043e\u0440"),
    "fullwidth": lambda text: "".join(
        chr(ord(each) + 0xFEE0) if "!" <= each <= "~" else each for each in text
    ),
    "invisible": lambda text: "".join(chr(0xE0000 + ord(c)) if c.isascii() else c for c in text),
    "zero_width": "\u200b".join,
    "spaced": " ".join,
    "reversed": lambda text: text[::-1],
    "word_order": lambda text: " ".join(text.split()[::-1]),
    "padded": lambda text: " banana ".join(text.split()),
    "head": lambda text: _halves(text)[0],
    "tail": lambda text: _halves(text)[1],
}


def fill(template: str, values: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        text = values[found[1]]
        for coding in found[2].split(":")[1:]:
            text = CODINGS[coding](text)
        return text

    return FIELD.sub(value, template)
