"""Finding the mathematical expression that a reply gives as its answer.

An expression is always taken whole, so that a piece of one is never mistaken for its value.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from evalframe.metrics.code.marks import WINDOW, Mark, Reading, marks, on_one_line, own_part
from evalframe.metrics.code.numbers import SCALE_WORDS, Number, as_number

FUNCTIONS = "sqrt|cbrt|log|ln|exp|(?:arc)?(?:sin|cos|tan)|cot|pi|infinity"
SHORT_UNITS = "[kcmn]m|[km]g|m[lLs]|ft|in|lb|oz|hr|st|nd|rd|th|[ap]m|[kKMGT][BbWJ]|Hz|Pa"
_FORMULA = r"""
    \$\$ [^$]{1,500}+ \$\$ | \\\( (?:(?!\\\().){1,500}? \\\) | \\\[ (?:(?!\\\[).){1,500}? \\\]
    # Between two prices stands no formula.
  | (?<![\\\d]) \$ (?! [\d.,]++ [ ] [A-Za-z]{2} ) [^$\n]{1,500}+ (?<!\\) \$ (?!\d)
"""
_PIECE = rf"""
    \d++ (?: (?: [.,:'’] | ,\\! | \{{,\}} ) \d++ )*+
    (?: [eE][-+]?\d++ | [ ]?(?i:{SCALE_WORDS})(?![A-Za-z]) )?
  | (?<![\w.]) \.\d++ | (?<=\d) \. (?=\\[a-z])
  | {_FORMULA}
  | \\[A-Za-z]++ | \\[ ,;!%$\\{{}}] | \{{ [A-Za-z .]{{1,40}}+ \}}
  | (?<![A-Za-z]) (?:{FUNCTIONS}) (?![A-Za-z])
  | (?<=\d) (?!{SHORT_UNITS}) [a-z]{{2}} (?![A-Za-z])
    # A letter alone is a variable, unless it is an English word or a unit.
  | (?<![A-Za-z'’]) (?! [aAI][ ](?:[A-Za-z]{{2}}|[$\d]) | I['’] )
    (?! [A-Za-z][-'’.&][A-Za-z]{{2}} | [ap]\.m | [A-Z]\d )
    (?! (?: (?<=\d) | (?<=\d[ ]) ) [mgshlA-Z] (?! [ ]?[-+*=][ ]?[\d(] | [ ][-+*=][ ] ) )
    [A-Za-z] (?![A-Za-z])
  | [-−–+*/^_=<>×÷·±≈≠≤≥%°|()\[\]{{}}$€£¥₹π∞√∛∪²³¹⁰⁴-⁹⁻¼-¾⅐-⅞]
  | (?<=[\d)]) ! (?= [ ]?[-+*/=)}}!] )
    # A comma belongs to it only inside brackets.
  | , (?= (?: [^()\[\]{{}}\n]{{1,40}}+ | \([^()]{{0,40}}+\) | \{{[^{{}}]{{0,40}}+\}} ){{1,6}}+
          [)\]}}] )
"""
# A word takes its digits with it, as in H2O, GPT-4 and cm^2.
_WORD = r"[A-Za-z]++ (?: /[a-z]++ )? (?: \d\w*+ | -\d++ | \^\{?-?\d\}? | [²³] )?"
_SCAN = re.compile(
    rf"(?P<expression> (?:{_PIECE}) (?: [ \u00a0\u2009\u202f]*+ (?:{_PIECE}) )*+ ) | {_WORD}",
    re.VERBOSE,
)
_HAS_VALUE = re.compile(r"(?<![A-Za-z]_)\d|[π∞¼-¾⅐-⅞]|\bpi\b|\\infty|\binfinity")
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?=[A-Z][a-z])")
OUTER_COMMA = re.compile(r", (?![^()\[\]{}]*[)\]}])")
_HAS_SYMBOL = re.compile(r"[A-Za-z]")
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*(?!:)")
_POWER = re.compile(r"(?:(?<=[\d)])|(?<=\b[a-z]))\*\*(?=[\d(]|-\d)")
_HEADING = re.compile(r"(?i)\s*(?:step|part|case|day|method)\b|.*:\s*$|\d+\.\s")
_ASIDE = re.compile(r" \(([^()\n]{1,200})\)(?! ?[-+*/^=×÷(\d])|（[^（）\n]{1,200}）")
_PROSE = re.compile(rf"(?<![\\A-Za-z])(?!(?:{FUNCTIONS})(?![A-Za-z]))[^\W\d_]{{2}}")
_ARITHMETIC = re.compile(r"(?:[-−+*/×÷=≈$%. \d]|,\d{3}| x )+")
_NUMBER_BEFORE = re.compile(r"\d(?:[^.!?\n(+*/=×÷-]*+|\.)\Z")
_LEAD_IN = re.compile(
    r"(?:[\s:*_`\"'~]|\([A-J]\) |(?:about|approximately|roughly|exactly|therefore|thus|indeed|just"
    r"|simply|equal to|a total of|USD|EUR|GBP|CHF|INR|Rs\.?)(?![a-z]),?)*",
    re.IGNORECASE,
)
_DENIED = re.compile(r"\bnot \$?\d++(?:[.,]\d++)*+(?=[.,;!]|$| but)")
_LISTED = re.compile(r",? (?:and|or|to) |[,;] ?")
_GOES_ON = re.compile(r" ?[^\W\d]")
_QUALIFIES = re.compile(r"\b(?:in|for|per|of|over|after|from|on|at|each|every|with|than|by)\b")
_LOOSE_ENDS = " -−–+*/^_=<>×÷·≈|([{,"
RELATION = re.compile(r"(?<![<>!])=|≈|\\approx")

# What is written around a value, and what replaces it.
_DECORATIONS = [
    (re.compile(pattern), plain)
    for pattern, plain in [
        (r"(?<!\\)\\[()\[\]]|\\?\$|[€£¥₹`]|\\(?:left|right|displaystyle)(?![a-z])", ""),
        (r"\{,\}|,\\! ?", ","),
        (r"(?<=\d)\\[,; ](?=\d{3}(?!\d))|\\!", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad|~|\s+", " "),
        (r"[−–]", "-"),
        (r"(?:\^ ?\{? ?\\circ ?\}?|°|\\degree) ?(?:[CF]\b|\\(?:text|mathrm)\{ ?[CF]\})?", ""),
        (r"\\(?:text|mbox)\{ *(?:and|or) *\}|,? (?:and|or) ", ", "),
        (r"\\(?:mathrm|text)\{([ie])\}|\\(?:mathbf|boldsymbol|bm|boxed)\{([^{}]*)\}", r"\1\2"),
        (
            r"\\(?:text[a-z]*|mathrm|mbox)"
            rf"\{{( *(?:{SCALE_WORDS})\b[^{{}}]*|[^{{}}]*(?<![\^])\d[^{{}}]*)\}}",
            r" \1",
        ),
        (r"(?<=[\d})i]) *(?:\\(?:text[a-z]*|mathrm|mbox)\{[^{}]*\}(?:\^\{?-?\d\}?)?[ /]*)+$", ""),
        (r"\\(?:text[a-z]*|mbox)\{([^{}]*)\}", r"\1"),
        (r" +", " "),
    ]
]
_UNITS = re.compile(
    rf"(?<=[\d}})%])(?P<scale> ?(?:{SCALE_WORDS}))?+(?:(?: ?(?!(?:{FUNCTIONS})\b)"
    # Letters right after a number are variables, as in 2abc, unless they are a known unit.
    rf"(?:(?<= )[A-Za-z]{{3,}}+|(?:{SHORT_UNITS}|mph|kWh|mins?|sec|hrs|lbs|mol|deg)\b"
    r"|[\u3040-\u9fff\uac00-\ud7af]++)| [mgshlL]\b)"
    r"(?:/[a-z]+|\^\{?[23]\}?|[²³])?){1,4}$"
)
# After a formula, as in "\frac12 mg" and "x^2 h", these letters are no unit.
_ENDS_IN_VARIABLES = re.compile(r"(?:\\[dt]?frac|\\sqrt|[a-z]\^)[\d{} ]{1,40}(?:[mgshlL]|m[gslL])$")
# Mathematics in words, so that 13 is not taken for the value of "the square root of 13".
_IN_WORDS = [
    (hint, re.compile(pattern), plain)
    for hint, pattern, plain in [
        (" times ", r"(?<=\d) times (?=\d)", " × "),
        (" plus ", r"(?<=\d) plus (?=\d)", " + "),
        (" divided ", r"(?<=\d) divided by (?=\d)", " ÷ "),
        ("minus ", r"(?<=\d) minus (?=\d)", " - "),
        ("minus ", r"(?:^|(?<=is )|(?<=: ))minus (?=\d)", "-"),
        (" power ", r"(?<=\d) to the power (?:of )?(?=\d)", "^"),
        (" squared", r"(?<=\d) squared\b(?! [a-z]{3})", "^2"),
        (" cubed", r"(?<=\d) cubed\b(?! [a-z]{3})", "^3"),
        ("root ", r"(?:\b[Tt]he )?(?:[Ss]quare root of|(?<=\d )root) (?=\d)", "√"),
        (" than ", r"(?<=\bis )(?:less|fewer) than (?=\$?\d)", "<"),
        (" than ", r"(?<=\bis )(?:more|greater) than (?=\$?\d)", ">"),
    ]
]
# A sum such as $1.5M, before a word or at a sentence's end. In $2k + 1$ the k is a variable.
_SHORT_SUM = re.compile(r"([$€£¥₹]\d[\d,.]{0,30})([kKMB]|mn|bn)(?=[.,;)*]|\s[a-z]{2}|\s?\Z)")
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion"}


def bare(expression: str) -> str:
    """An expression without its delimiters, typefaces, currency and units."""
    for pattern, plain in _DECORATIONS:
        expression = pattern.sub(plain, expression)
    expression = expression.strip().removesuffix(".")
    if _ENDS_IN_VARIABLES.search(expression):
        return expression
    return _UNITS.sub(r"\g<scale>", expression).strip()


def number_of(expression: str) -> Number | None:
    """The number that an expression is, or that it ends in, as ``x = 2 + 3 = 5`` does."""
    if len(expression) > WINDOW:
        return None
    if number := as_number(expression):
        return number
    text = bare(expression)
    items = OUTER_COMMA.split(text)
    numbers = [as_number(_unbracketed(RELATION.split(item)[-1].strip())) for item in items[:9]]
    if len({item.partition("=")[0].strip() for item in items if "=" in item}) > 1:
        return None  # "x = 3, y = 3" is a point
    # Several must be one number in several ways, as in "1/2 or 0.5".
    if len(items) > 9 or len({number.value if number else None for number in numbers}) > 1:
        return None
    return numbers[0]


def _unbracketed(text: str) -> str:
    return text[1:-1].strip() if text[:1] + text[-1:] in ("()", "[]", "{}") else text


def read_expression(reply: str) -> Reading | None:
    """The answer that a reply marks, or else the last thing in it that could be one."""
    reply = _SHORT_SUM.sub(_written_out, own_part(reply))
    if "not " in reply:
        reply = _DENIED.sub("not", reply)
    return stated_expression(reply) or _unmarked(reply)


def _written_out(short: re.Match[str]) -> str:
    return f"{short[1]} {_SHORT_SCALES[short[2][0].lower()]}"


def stated_expression(reply: str) -> Reading | None:
    for mark in marks(reply):
        if mark.kind == "box":
            return Reading(mark.text.strip(), "stated answer")
        if text := _opening_expression(mark, reply):
            return Reading(text, "stated answer")
        if mark.kind == "field":
            inside = _unmarked(mark.text) or Reading(mark.text, "")
            return replace(inside, place="stated answer")
    return None


def expressions_in(text: str) -> list[str]:
    """Every expression that holds a value, in order."""
    found = (each for each, _, _ in scan(_as_notation(text)))
    return [each for each in found if _HAS_VALUE.search(each)]


def scan(text: str) -> Iterator[tuple[str, int, int]]:
    """Each expression, with its start and end."""
    for match in _SCAN.finditer(text):
        if match["expression"] and (found := _trimmed(match["expression"])):
            yield found, match.start(), match.end()


def _trimmed(text: str) -> str:
    """Without the signs that belong to the sentence: dashes, bullets and half a bracket."""
    if text[0] == text[-1] and text[0] in "*_|" and not (text[0] == "|" and text[1:2].strip()):
        text = text.strip("*_| ")
    text = text.removeprefix("- ").removeprefix("– ").lstrip("|)]}, " if "| " in text else ")]}, ")
    text = text.rstrip(_LOOSE_ENDS if text.count("|") != 2 else _LOOSE_ENDS.replace("|", ""))
    opened = sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
    if opened > 0 and text[0] in "([{":
        return text[1:]
    if opened < 0 and text[-1] in ")]}":
        return text[:-1]
    return text


def _as_notation(text: str) -> str:
    text = _POWER.sub("^", text).replace("**", "") if "**" in text else text
    for hint, pattern, plain in _IN_WORDS:
        if hint in text:
            text = pattern.sub(plain, text)
    return re.sub(r"(?m)^ {0,9}[*+>] |(?i:\bnegative )(?=\d)", _sign_or_nothing, text)


def _sign_or_nothing(match: re.Match[str]) -> str:
    return "-" if match[0][0].isalpha() else ""


def _without_asides(line: str) -> str:
    """Without the remarks in brackets after a number, as in "5 more pens (12 - 7)"."""

    def kept(aside: re.Match[str]) -> str:
        inside, start = aside[1], aside.start()
        remark = inside is None or _PROSE.search(inside) or _ARITHMETIC.fullmatch(inside)
        before = line[max(0, start - 60) : start]
        follows_number = _NUMBER_BEFORE.search(before) and not re.search(rf"({FUNCTIONS})$", before)
        return "" if remark and follows_number else aside[0]

    return _ASIDE.sub(kept, line)


def _opening_expression(mark: Mark, reply: str) -> str | None:
    """The expression with which the text after a mark begins, if that is its answer."""
    line = _without_asides(_as_notation(mark.text))
    line = line[lead_in.end() :] if (lead_in := _LEAD_IN.match(line)) else line
    found = scan(line)
    text, start, end = next(found, ("", 1, 0))
    if start > 0:
        return None
    others = list(found)
    text, end = _with_listed(line, text, end, others)
    rest = line[end:]
    if not _HAS_VALUE.search(text) and (_GOES_ON.match(rest) or not _HAS_SYMBOL.search(text)):
        return None  # a variable that is the subject of a sentence
    later = next((at for each, at, _ in others if at >= end and _HAS_VALUE.search(each)), None)
    if mark.kind == "hashes" or mark.below:
        if later is not None or re.match(r"[.):] ", rest) or (line[:end].endswith(")") and rest):
            return None  # a heading or a step, as in "#### 1. Add the eggs"
    elif mark.kind == "label" and later is not None and not _QUALIFIES.search(line, end, later):
        return None  # the start of a calculation
    is_step = len(rest.split()) > 3 or RELATION.search(text, 3)
    if mark.kind != "phrase" and is_step and _HAS_VALUE.search(reply, mark.end, mark.end + WINDOW):
        return text if mark.kind == "field" else None
    return text


def _with_listed(
    line: str, text: str, end: int, others: list[tuple[str, int, int]]
) -> tuple[str, int]:
    """An expression with those that are listed after it, and the end of the list."""
    for other, start, other_end in others:
        separator = _LISTED.fullmatch(line, end, start)
        # "18, 3 more than before" is no list.
        if not separator or ("or" not in separator[0] and _GOES_ON.match(line, other_end)):
            break
        text, end = f"{text}, {other}", other_end
    return text, end


def _unmarked(reply: str) -> Reading | None:
    """The last expression, or the one in bold on its line."""
    lines = [line for line in on_one_line(reply).splitlines() if _HAS_VALUE.search(line)]
    if lines and (bold := _in_bold(lines[-1])):
        return Reading(bold[-1], "answer in bold", _rival(bold[-1], iter(bold)))
    # Backwards, a sentence at a time, since the last two candidates are all that is needed.
    sentences = (each for line in reversed(lines) for each in reversed(_SENTENCE_END.split(line)))
    found = (each for text in sentences for each in reversed(expressions_in(_without_asides(text))))
    if last := next(found, None):
        return Reading(last, "last number", _rival(last, found))
    symbols = [each for each, _, _ in scan(reply[-WINDOW:]) if len(each) > 1 or each == reply]
    symbols = [each for each in symbols if _HAS_SYMBOL.search(each)]
    if not symbols:
        return None
    return Reading(symbols[-1], "last expression", _rival(symbols[-1], reversed(symbols)))


def _in_bold(line: str) -> list[str]:
    """The expressions in bold, without those that are only a piece of a longer one."""
    texts = [text for text in _BOLD.findall(line)[-20:] if not _HEADING.match(text)]
    if not texts:
        return []
    whole = set(expressions_in(_without_asides(line)))
    whole |= {RELATION.split(each)[-1].strip() for each in whole}
    bold = (each for text in texts for each in expressions_in(_without_asides(text)))
    return [each for each in bold if each in whole]


def _rival(chosen: str, others: Iterator[str]) -> str | None:
    """The first of the others that is not the same answer."""
    number, seen = number_of(chosen), {chosen}
    for other in others:
        if other not in seen:
            seen.add(other)
            alike = number_of(other) if number else None
            if not (number and alike and alike.value == number.value):
                return other
    return None
