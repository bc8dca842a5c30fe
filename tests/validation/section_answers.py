"""What `choice`, `numeric_match` and `math_match` read from published replies."""

import json
import re
from collections import Counter

import evalframe as ef
from tests.validation.page import markdown_table
from tests.validation.section_published import DATA

ORDER = 94
ONE, TOGETHER, IN_TURN, NONE = KINDS = (
    "One letter",
    'Several letters at once, as in "(C) or (G)"',
    "Several letters, one after another",
    'No letter after "answer is"',
)
ZEROEVAL = {"gsm": ("GSM8K", 96.21), "math-l5": ("MATH level 5", 55.34)}


def records(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def kind_of(reply):
    """By patterns of its own, so that the metric does not choose the replies it is judged on."""
    stated = set(re.findall(r"answer is \(?([A-J])\b(?! don't)", reply))
    if len(stated) != 1:
        return IN_TURN if stated else NONE
    listed = re.search(r"answer is \(?[A-J]\)?(,| or| and) \(?[A-J]\b", reply)
    return TOGETHER if listed else ONE


def mmlu_pro(data):
    """Each reply, with its kind and the letter that `choice` reads."""
    rows, metric = records(data / "mmlu-pro" / "replies.jsonl"), ef.metrics.choice()
    return [
        row
        | {"kind": kind_of(row["response"])}
        | {"ours": metric(row["response"], row["answer"], row["options"]).answer}
        for row in rows
    ]


def first_number_rule(reply, expected):
    """Whether the first number in the reply's JSON field `answer` is the first in `expected`."""
    field = re.search(r'"answer":\s*(.*)', reply, re.DOTALL)
    texts = (field[1] if field else "", expected)
    got, wanted = (re.search(r"-?\d+(\.\d+)?", text.replace(",", "")) for text in texts)
    return bool(got and wanted) and float(got[0]) == float(wanted[0])


def zeroeval(data, name):
    """Each reply's verdicts. `numeric_match` has none where it refuses the expected answer."""
    numeric, math = ef.metrics.numeric_match(), ef.metrics.math_match()
    rows = []
    for record in records(data / "zeroeval" / f"{name}.jsonl"):
        reply, expected = record["output"][0], record["answer"]
        try:
            by_number = numeric(reply, expected).value
        except ValueError:
            by_number = None
        score = math(reply, expected)
        rows.append(
            {"expected": expected, "numeric_match": by_number, "math_match": score.value}
            | {"theirs": first_number_rule(reply, expected), "reason": score.reason}
        )
    return rows


def _choice_table(rows):
    table = []
    for kind in KINDS:
        same = [row["ours"] == row["pred"] for row in rows if row["kind"] == kind]
        table.append([kind, f"{len(same):,}", f"{sum(same) / len(same):.1%}"])
    return markdown_table(["The reply states", "Replies", "Agreement"], table)


def _zeroeval_table(data):
    table = []
    for name, (title, published) in ZEROEVAL.items():
        rows = zeroeval(data, name)
        cells = []
        for column in ("theirs", "math_match", "numeric_match"):
            counts = Counter(row[column] for row in rows)
            n = counts[True] + counts[False]
            cells.append(f"{100 * counts[True] / n:.2f}")
        table.append([title, published, *cells])
    header = ["GPT-4o on", "Published", "First-number rule", "`math_match`", "`numeric_match`"]
    return markdown_table(header, table)


# Every disagreement was read, and these verdicts are model-labelled. The tests pin their numbers.
CHOICE_VERDICTS = [
    (ONE, "A letter past the last choice: no answer for us", 2, "Either: both fail it"),
    (ONE, 'It goes on, "but the closest option is (H)"', 1, "`choice`"),
    (TOGETHER, "The script takes the first, and we take none", 9, "`choice`"),
    (IN_TURN, "It answers the prompt's five examples, and then the question", 14, "`choice`"),
    (IN_TURN, "It corrects itself, or rules out every letter that it names", 3, "`choice`"),
    (IN_TURN, "It gives a letter for each part of the question", 2, "Neither"),
    (NONE, "The script has a letter for a reply that gives none", 9, "`choice`"),
    (NONE, 'We read one from other words, such as "is option (E)"', 6, "`choice`"),
    (NONE, "We read the closest option, which it then calls wrong", 1, "The script"),
]
ZEROEVAL_VERDICTS = [
    ("MATH level 5", "`-1/2` for -1: a piece of an expression", 1, "Ours"),
    ("MATH level 5", "`2, -1` for 2: two answers", 1, "Ours"),
]


def render():
    rows, right = mmlu_pro(DATA), Counter()
    for _, _, n, verdict in CHOICE_VERDICTS:
        right[verdict] += n
    return f"""\
## Reading answers

`choice` reads {len(rows):,} replies to MMLU-Pro, beside its authors' script.

{_choice_table(rows)}

They differ on {sum(row["ours"] != row["pred"] for row in rows)} replies. By model-labelled
verdicts, `choice` is right on {right["`choice`"]} of those and the script on {right["The script"]}.
Where a reply names several letters at once, the script takes the first and `choice` takes none.

ZeroEval publishes only percentages, so a rule that takes the first number stands in for its
matching. The rule and `math_match` differ on {len(ZEROEVAL_VERDICTS)} replies, which the rule
passes wrongly (model-labelled). `numeric_match` refuses two expected answers in base 3.

{_zeroeval_table(DATA)}

Nearly all these answers are whole numbers. Property tests cover expressions.
"""
