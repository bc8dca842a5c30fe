"""Separating the thoughts that a model writes into its reply from its answer.

Many servers and logs leave a reasoning model's thoughts in the text, between tags. They are taken
out once, where a trial is recorded, so that no metric or judge ever sees them.
"""

import json
import re
from typing import NamedTuple

from evalframe._core.case import Message
from evalframe._core.trial import Trial

# The key in a turn's report of the thoughts that stood in its text, where a user would see them.
SHOWN = "thoughts"

# A text with thoughts has one of these words, in some letter case.
HINTS = (
    *("think", "thought", "reasoning", "reflection"),
    *("channel", "scratchpad", "inner_", "assistantfinal"),
)

# In other markup, these tags may mean something else.
_DOUBTFUL = ("thought", "thoughts", "reasoning", "reflection", "scratchpad", "inner_monologue")
_NAMES = "|".join((r"(?:[a-z]{1,12}[:_])?think", "thinking", *_DOUBTFUL))
_CHANNEL = r"(?:<\|start\|>assistant)?<\|channel\|>"
_TAG = re.compile(
    rf"""
      (?P<code> ^[ ]{{0,3}}``` )
    | (?P<opening> <(?:{_NAMES})> | \[THINK\] | ◁think▷ | <\|channel>thought
                 | <\|(?:begin_of_thought|start_thinking|inner_prefix)\|>
                 | {_CHANNEL}analysis<\|message\|> )
    | (?P<closing> </(?:{_NAMES})> | \[/THINK\] | ◁/think▷ | <channel\|>
                 | <\|(?:end_of_thought|end_thinking|inner_suffix)\|>
                 | (?:<\|end\|>)?{_CHANNEL}final (?:[ ]?<\|constrain\|>\w+)? <\|message\|> )
    """,
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_HINT = re.compile(
    r"[<\[◁][/|]?(?:\w{0,12}[:_]?th[io]|reas|refl|begin_of_th|chan|scratch|inner_)", re.IGNORECASE
)
# Thoughts that open a text, and are set off by words or a layout in place of tags.
_OLLAMA = r"Thinking(?:\.\.\.|…)[ ]*\r?\n"
_FRAMES = [
    re.compile(rf"\s*{opening}(?P<thoughts>{thoughts}){closing}", re.DOTALL)
    for opening, thoughts, closing in [
        (_OLLAMA, ".*?", r"(?:\.\.\.|…)done thinking\.?"),
        (
            r"\*{0,2}Thinking(?:\.\.\.|…)\*{0,2}\s*\n",
            r"(?:>[^\n]*(?:\n|\Z))++",
            "",
        ),  # as a quotation
        ("analysis", ".*", "assistantfinal"),  # gpt-oss, less its special tokens
        (r'<details type="reasoning"[^>]*>', ".*?", "</details>"),
        ("Here is my thought process:", ".*?", "Here is my response:"),
        (r"\#\# Thinking\r?\n", ".*?", r"\n\#\# Final Response"),
    ]
]
_FRAME_START = re.compile(r'\s*(?:[*# ]{0,3}Thinking|analysis|<details type="r|Here is my thought)')
# Without its end, Ollama's opening may be a reply's own words. Long text that breaks off is not.
_CUT_OFF = re.compile(rf"\s*{_OLLAMA}(?P<thoughts>.{{200,}}[a-z,] ?)", re.DOTALL)
_OTHER_MARKUP = re.compile(rf"<(?!(?:{_NAMES}|output)>)[a-z][\w:-]*(?: [^<>]{{0,200}})?>", re.I)
_NAMED_AS_TAG = re.compile(r"`|[ ](?:tags?|tokens?|blocks?|format|markers?)\b")
# What the same models put around the answer itself.
_AROUND_ANSWER = re.compile(
    r"<\|(?:return|end|(?:START|END)_RESPONSE|(?:begin|end)_of_solution)\|>"
)
_SPEAKER = re.compile(r"[\s\ufeff\u200b]*(?:(?:<\|im_start\|>)?assistant:?\s*)?", re.IGNORECASE)
_SENTENCE_ENDS = "\n.!?"
_IN_PROSE = re.compile(r"[`'\"”’]| ?[,.;)]|[ ](?:and|or|tags?|tokens?|to|is|marks|ends|closes)\b")


class Separated(NamedTuple):
    answer: str
    thoughts: str | None  # None if the text has no tags, and is then the answer as it stands
    unfinished: bool = False  # it ends inside its thoughts, so it has no answer


def may_hold_thoughts(text: str) -> bool:
    """A quick look, which rules out most texts."""
    return bool(_HINT.search(text) or _FRAME_START.match(text))


def separated(text: str) -> Separated:
    """A text as its answer and its thoughts. A tag that it only quotes or talks about stays.

    A closing tag may come alone, since a chat template can put the opening one in the prompt.
    """
    if not may_hold_thoughts(text) or _is_json(text):
        return Separated(text, None)
    for frame in _FRAMES:
        if framed := frame.match(text):
            rest = _between_tags(text[framed.end() :].strip())
            return rest._replace(thoughts=_joined([framed["thoughts"], rest.thoughts or ""]))
    found = _between_tags(text)
    if found.thoughts is None and (cut := _CUT_OFF.fullmatch(text)):
        return Separated("", cut["thoughts"].strip(), unfinished=True)
    return found


def _between_tags(text: str) -> Separated:
    answer: list[str] = []
    thoughts: list[str] = []
    opened: list[str] = []  # the tag that began the thoughts, and those that are open inside them
    at, in_code, last_fence = 0, False, text.rfind("```")
    markup = _OTHER_MARKUP.search(text)
    for tag, end in _tags(text):
        if opened:
            if tag["opening"] and _name(tag) not in opened:
                opened.append(_name(tag))
            elif tag["closing"] and _name(tag) in opened[1:]:
                opened.remove(_name(tag))
            elif tag["closing"] and not _is_quoted(text, tag):
                thoughts.append(text[at : tag.start()])
                at, opened = tag.end(), []
        elif tag["code"]:
            in_code = not in_code
        elif in_code and tag.start() < last_fence:  # thoughts may leave a fence open
            continue
        elif tag["opening"]:
            in_markup = markup is not None and markup.start() < tag.start()
            if _opens(text, tag, end, at, is_first=not answer, in_markup=in_markup):
                before = text[at : tag.start()]
                if not _SPEAKER.fullmatch(before):
                    answer.append(before)
                at, opened = tag.end(), [_name(tag)]
        elif tag["closing"] and _closes(text, tag, at):
            if thoughts and not text[tag.end() : tag.end() + 200].strip():
                answer.append(text[at : tag.start()])  # the tag again, after the answer
                at = tag.end()
                continue
            thoughts += [*answer, text[at : tag.start()]]
            answer, at = [], tag.end()
    if opened:
        return Separated("", _joined([*answer, *thoughts, text[at:]]), unfinished=True)
    if not thoughts:
        return Separated(text, None)
    return Separated(_rejoined([*answer, _AROUND_ANSWER.sub("", text[at:])]), _joined(thoughts))


def _tags(text: str) -> list[tuple[re.Match[str], re.Match[str] | None]]:
    """Each tag, with the next closing one."""
    found: list[tuple[re.Match[str], re.Match[str] | None]] = []
    closing = None
    for tag in reversed(list(_TAG.finditer(text))):
        found.append((tag, closing))
        if tag["closing"]:
            closing = tag
    return found[::-1]


def _name(tag: re.Match[str]) -> str:
    return tag[0].lower().strip("</>")


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _is_quoted(text: str, tag: re.Match[str]) -> bool:
    before, after = text[tag.start() - 1 : tag.start()], text[tag.end() : tag.end() + 1]
    # In '"A"</think>"B"', the first quotation mark closes something else.
    closes_a_word = text[max(tag.start() - 2, 0) : max(tag.start() - 1, 0)].isalnum()
    return before == after and before in ("`", '"', "'") and not closes_a_word


def _opens(
    text: str,
    tag: re.Match[str],
    end: re.Match[str] | None,
    at: int,
    *,
    is_first: bool,
    in_markup: bool,
) -> bool:
    """At the start, any of the tags does. Later, one that is neither markup nor talked about."""
    before = text[max(at, tag.start() - 200) : tag.start()]
    at_start = is_first and bool(_SPEAKER.fullmatch(before))
    if _IN_PROSE.match(text, tag.end()) and text[tag.end()] not in "`'\"":
        # Thoughts may begin with any word, so it is their end that tells.
        return at_start and end is not None and _encloses_thoughts(text, tag, end)
    if at_start:
        return True
    if not _is_unmistakable(tag) and (in_markup or end is None):
        return False
    if before.rstrip(" ")[-1:] in ("", *_SENTENCE_ENDS):
        return True
    is_in_code = before.rpartition("\n")[2].count("`") % 2 == 1
    if is_in_code or before.endswith(("'", '"', "“")):
        return False
    if end is None:  # a sentence about the tag would go on after a space
        return re.match(r"[\w\n]", text[tag.end() : tag.end() + 1]) is not None
    return _encloses_thoughts(text, tag, end) and not _NAMED_AS_TAG.match(text, end.end())


def _encloses_thoughts(text: str, tag: re.Match[str], end: re.Match[str]) -> bool:
    """Not as in "<think>...</think>" or "<think> and </think>"."""
    start = text[tag.end() : min(end.start(), tag.end() + 20)]
    if not start.strip(". …") or _is_quoted(text, end):
        return False
    last = text[end.start() - 2 : end.start()]
    is_a_sentence = start.lstrip()[:1].isupper() or last[0] in _SENTENCE_ENDS
    return not last.endswith(" ") or is_a_sentence


def _closes(text: str, tag: re.Match[str], at: int) -> bool:
    """Whether a closing tag with no opening one ends thoughts, and is not part of a sentence."""
    if not _is_unmistakable(tag) or _is_quoted(text, tag):
        return False
    if text.endswith(" ", at, tag.start()) and _IN_PROSE.match(text, tag.end()):
        return False
    # As in "Models write <think>...</think> first."
    return tag[0].replace("/", "") not in text[max(at, tag.start() - 200) : tag.start()]


def _is_unmistakable(tag: re.Match[str]) -> bool:
    return _name(tag) not in _DOUBTFUL


def _joined(texts: list[str]) -> str:
    return "\n\n".join(text.strip() for text in texts if text.strip())


def _rejoined(pieces: list[str]) -> str:
    """The pieces of an answer. A sentence that thoughts broke into is made whole again."""
    parts = []
    for piece in filter(str.strip, pieces):
        parts += [piece.strip(), "\n\n" if piece.rstrip(" ")[-1] in _SENTENCE_ENDS else " "]
    return "".join(parts[:-1])


def separate_reasoning(trial: Trial, start: int = 0) -> None:
    """Move the thoughts in a trial's replies to their turn's report and, if last, to `reasoning`.

    `start` is the position in the conversation from which on this is yet to be done.
    """
    turn: int | None = None  # the history before the first turn is the case's own
    found: dict[int, list[str]] = {}
    for at, message in enumerate(trial.conversation[start:], start):
        turn = message.get("turn", turn)
        if turn is not None and message["role"] == "assistant":
            trial.conversation[at], thoughts = _without_thoughts(message)
            found.setdefault(turn, []).extend(thoughts)
    reply = separated(trial.response or "")
    last = len(trial.turns) - 1
    if reply.thoughts is not None:
        trial.response = reply.answer
        if not found.get(last):  # a log may have the reply, and no conversation
            found[last] = [reply.thoughts]
    if reply.unfinished:
        trial.finish_reason = "length"
    for number, texts in found.items():
        if text := _joined(texts):
            if 0 <= number <= last:
                trial.turns[number] = {**trial.turns[number], SHOWN: text}
            if number >= last:
                trial.reasoning = _joined(list(dict.fromkeys([trial.reasoning or "", text])))


def _without_thoughts(message: Message) -> tuple[Message, list[str]]:
    thoughts = []

    def answer_in(text: str) -> str:
        parts = separated(text)
        if parts.thoughts is not None:
            thoughts.append(parts.thoughts)
        return parts.answer

    content = message.get("content")
    if isinstance(content, str):
        content = answer_in(content)
    elif content:
        content = [
            {**part, "text": answer_in(part["text"])} if part.get("type") == "text" else part
            for part in content
        ]
    return ({**message, "content": content} if thoughts else message), thoughts
