"""The English of every note that our own analyses make. See `notes`.

The public ``note`` column holds these sentences. A `unit` is what a case is called, as in "probe".
"""

from collections.abc import Iterable

from evalframe._core.formatting import counted, out_of
from evalframe._core.notes import Note, NoteTemplate, joined

# What an interval is for, by the value of `over`.
ESTIMANDS = {
    "cases": "new cases like these",
    "repetitions": "these same cases, run again",
    "benchmark": "all the cases of this benchmark",
}

# What a reader calls each value of the column `method`.
_METHODS = {
    "pseudo-case": "small-sample interval for a rate",
    "pseudo-case (binary)": "small-sample interval for a rate",
    "pseudo-case (graded)": "small-sample interval for a score",
    "pseudo-case (smooth)": "small-sample interval for a score",
    "pseudo-case (strict)": "conservative small-sample interval",
    "pseudo-case (log t, approximate)": "approximate t interval on a log scale",
    "log t (approximate)": "approximate t interval on a log scale",
    "t": "Student's t interval",
    "wilson": "Wilson's interval",
    "bootstrap": "percentile bootstrap",
    "clopper-pearson": "Clopper–Pearson interval",
    "order statistics (strict)": "conservative order statistics",
    "order statistics, bonferroni": "order statistics with Bonferroni's adjustment",
    **{
        f"{design}, {kind}": words
        for design, words in [
            ("paired", "differences paired by case"),
            ("fixed cases", "differences on the same cases"),
        ]
        for kind in ("binary", "graded", "smooth", "unbounded")
    },
    "welch, padded": "Welch's t interval, widened for small samples",
    "newcombe": "Newcombe's interval",
    "paired contrasts, Bonferroni": "paired contrasts with Bonferroni's adjustment",
    "betting (holds after a stop)": "sequential interval that holds after an early stop",
    "prediction-powered": "prediction-powered inference",
    "jackknife, pseudo-case": "jackknife, widened for small samples",
    "jackknife with a pseudo-case": "jackknife, widened for small samples",
    "Kish, from alpha": "Kish's formula, from Krippendorff's α",
    "bradley-terry": "Bradley–Terry model",
}
_CLUSTERED = ", clustered"


def methods_in_words(methods: Iterable[object]) -> str:
    """The cells of a ``method`` column as a reader would say them, each once.

    Examples
    --------
    >>> methods_in_words(["paired, binary", "paired, smooth", "none", "t, clustered"])
    "differences paired by case; Student's t interval, allowing for clusters of cases"
    """
    found = []
    for method in methods:
        if isinstance(method, str) and method != "none":
            plain = method.removesuffix(_CLUSTERED)
            words = _METHODS.get(plain, plain)
            found.append(words if plain == method else f"{words}, allowing for clusters of cases")
    return "; ".join(dict.fromkeys(found))


# Any statistic, and categories

STATISTIC_UNDEFINED = Note(
    "statistic_undefined",
    "No interval: the statistic has no value on these cases, or with one of them left out.",
)
STATISTIC_JUMPS = Note(
    "statistic_jumps",
    "No interval: the statistic jumps or stands still as cases are left out, as a median does. "
    "See ef.quantiles.",
)
NO_CATEGORY = NoteTemplate(
    "no_category", lambda n, total: f"{out_of(n, total, 'trial')} named no category."
)

OUTSIDE_GRID = Note("outside_grid", "Left out: the models outside the grid.")

# A subset of a benchmark

DRAWN_CASES_ABSENT = NoteTemplate(
    "drawn_cases_absent", lambda n: f"No trial of {counted(n, 'case')} of the draw."
)
TOO_FEW_DRAWN = NoteTemplate(
    "too_few_drawn", lambda least: f"An estimate needs values for at least {least} cases."
)

# A race

THESE_CASES_ONLY = Note("these_cases_only", "The race answers for these cases, not for new ones.")
WHY_UNDECIDED = {  # by how the race ended
    "won": Note("within_tolerance", "Not shown to be worse: the winner is within the tolerance."),
    "tied": Note("tied_for_best", "Tied for first."),
    "unknown": Note("race_left_open", "Missing values could put it first."),
    "unfinished": Note("race_unfinished", "Still in the race, which has not ended."),
}

# The data as a whole

# A row that keeps this note gets no interval: see `table`. `stops` are `EarlyStops`.
STOPPED_EARLY = NoteTemplate(
    "stopped_early",
    lambda stops: (
        "The results so far decided which trials were run. That can bias this estimate, and "
        "leaves it no interval."
    ),
)
ALLOWS_FOR_STOP = Note(
    "allows_for_stop",
    "The results so far decided which trials were run. That can bias the estimate, and the "
    "interval allows for it.",
)
REDONE = NoteTemplate(
    "redone",
    lambda n: (
        f"{counted(n, 'trial was', 'trials were')} asked again with redo=. Asking only failures "
        "again flatters a model."
    ),
)
UNKNOWN_SUITE = NoteTemplate(
    "unknown_suite",
    lambda name: (
        f"These results are of the suite {name!r}, whose caveats are unknown until the module "
        "that defines it is imported."
    ),
)
NO_CASE_COLUMN = Note(
    "no_case_column", "There is no `case` column, so each row counts as an independent case."
)
SPELT_ALIKE = NoteTemplate(
    "spelt_alike",
    lambda one, other: f"{one!r} and {other!r} count as two models. If not, spell them alike.",
)
VARIANTS = NoteTemplate("variants", lambda unit: f"The variants of one {unit} count as one case.")
APPLIES_TO_NO_TRIAL = NoteTemplate(
    "applies_to_no_trial", lambda metric: f"{metric!r} applies to no trial."
)


def _applied_to(metric: str, counts: dict[str, tuple[int, int]]) -> str:
    """`counts` has, for each model, the trials that the metric applied to, and all of them."""
    shares = {model: out_of(n, total, "trial") for model, (n, total) in counts.items()}
    if len(set(shares.values())) == 1:
        each = " of each model" if len(shares) > 1 else ""
        return f"{metric!r} applied to {next(iter(shares.values()))}{each}."
    if len(shares) <= 4:
        listed = ", ".join(f"{share} of {model}" for model, share in shares.items())
        return f"{metric!r} applied to {listed}."
    n, total = map(sum, zip(*counts.values(), strict=True))
    return f"{metric!r} applied to {out_of(n, total, 'trial')}, unevenly among the models."


APPLIES_TO_SOME = NoteTemplate("applies_to_some", _applied_to)
NO_PASS_MARK = Note("no_pass_mark", "No metric has a pass mark; give one with `threshold=`.")
INFINITE_VALUES = NoteTemplate(
    "infinite_values",
    lambda n, metric: f"Counted as missing: {counted(n, 'infinite value')} in {metric!r}.",
)
NOT_YET_RUN = NoteTemplate("not_yet_run", lambda n: f"Left out: {counted(n, 'trial')} not yet run.")
NO_MODEL = NoteTemplate(
    "no_model", lambda n, column: f"Left out: {counted(n, 'row')} with no {column!r}."
)

# Any estimate of one group

NO_GROUP_LABEL = Note("no_group_label", "These rows have no group label.")
NO_VALUE = Note("no_value", "No trial has a value.")
MISSING_TRIALS = NoteTemplate(
    "missing_trials", lambda n, total: f"No value in {out_of(n, total, 'trial')}."
)
SET_ASIDE = NoteTemplate(
    "set_aside",
    lambda n: (
        f"The estimate rests on the fully scored trials, and {counted(n, 'known failure')} among "
        "the rest can count only in the bounds."
    ),
)
DOUBTFUL_TRIALS = NoteTemplate(
    "doubtful_trials", lambda n: f"The bounds allow for {counted(n, 'doubtful trial')}."
)
NEEDS_TWO_CLUSTERS = Note("needs_two_clusters", "An interval needs at least two clusters.")
ONE_CASE = NoteTemplate(
    "one_case",
    lambda unit: (
        f'One {unit} says little about new {unit}s; over="repetitions" describes this one.'
    ),
)
NOT_REPEATED = NoteTemplate(
    "not_repeated",
    lambda unit: f"No {unit} was repeated, so the interval is as wide as that for new {unit}s.",
)
TIMED_OUT = NoteTemplate(
    "timed_out", lambda n: f"At least this much: {counted(n, 'trial')} timed out."
)

# Means

TEXTBOOK = Note("textbook", "Textbook intervals can be too narrow with few cases or failures.")
WILSON_NEEDS_PASSES = Note(
    "wilson_needs_passes", "Wilson's interval is for passes and failures only."
)
SCALE_GUESSED = Note(
    "scale_guessed", "Treated as unbounded; for a rating, pass scale=(lowest, highest)."
)
INTERVAL_NEEDS_TWO = NoteTemplate(
    "interval_needs_two", lambda unit: f"An interval needs at least two {unit}s."
)
NO_SPREAD = Note(
    "no_spread", "The values do not vary, so nothing shows how far others might differ."
)
# `option` is the argument, of the function that was called, that widens the interval.
CRASHES = NoteTemplate(
    "crashes",
    lambda option: (
        "A few scores lie far from the tight rest. Such crashes may be more common than this "
        f"sample shows; {option} allows for that."
    ),
)
TIGHT_SCORES = NoteTemplate(
    "tight_scores",
    lambda option: (
        "The scores cluster tightly, and this interval assumes that none ever crashes; "
        f"{option} allows for that."
    ),
)
# In a difference, one model's spikes may push either way.
SPIKES = NoteTemplate(
    "spikes",
    lambda either_way: (
        "A few values are far above the rest. With such rare spikes the true figure may lie "
        f"{'outside' if either_way else 'above'} this interval."
    ),
)

# Quantiles

NO_UPPER_LIMIT = NoteTemplate(
    "no_upper_limit",
    lambda needed, size: (
        f"An upper limit needs about {needed:,} independent runs, and these count as {size:,}."
    ),
)
TIMEOUTS_HIDE_LIMIT = Note("timeouts_hide_limit", "Timeouts hide the upper limit.")
SLOW_CASES = Note(
    "slow_cases",
    "A few cases are far slower than the rest, so the true figure may lie above this interval; "
    'method="strict" allows for that.',
)

# pass^k and variance

PASS_MARK = NoteTemplate(
    "pass_mark", lambda metric, sign, mark: f"A trial passes with {metric!r} {sign} {mark:g}."
)
PASS_IS_ONE = NoteTemplate(
    "pass_is_one", lambda metric: f"A pass here is a 1, although {metric!r} is better when lower."
)
NO_CASE_HAS_K = NoteTemplate("no_case_has_k", lambda k, unit: f"No {unit} has {k} trials.")
CASES_UNDER_K = NoteTemplate(
    "cases_under_k", lambda n, k, unit: f"Leaves out {counted(n, unit)} with under {k} trials."
)
VARIANTS_UNDER_K = NoteTemplate(
    "variants_under_k", lambda k: f"Leaves out variants with under {k} trials."
)
CONSTANT = Note("constant", "The values do not vary.")
TIMEOUTS_UNDERSTATE = Note(
    "timeouts_understate", "Timeouts count at their limit, which understates this."
)
NEEDS_TWO_TRIALS = Note("needs_two_trials", "Needs at least two trials.")
NEEDS_TWO_CASES = Note("needs_two_cases", "Needs at least two cases.")
NEEDS_REPETITIONS = Note("needs_repetitions", "Needs repeated cases.")
FOR_NEW_CASES = Note("for_new_cases", "This interval is for new cases.")
SPREAD_HAS_NO_INTERVAL = Note(
    "spread_has_no_interval",
    "No interval holds for the spread of a time or cost; ef.quantiles has intervals that do.",
)
TOO_LITTLE_VARIATION = Note(
    "too_little_variation", "Too little variation or too few cases for an interval."
)

# Differences between two models

NO_RIVAL = Note("no_rival", "This group has no trials of a model to compare with.")
MODEL_LACKS_CASES = NoteTemplate(
    "model_lacks_cases", lambda n, model: f"Left out: {counted(n, 'case')} that {model!r} lacks."
)
MODEL_LOST_CASES = NoteTemplate(
    "model_lost_cases",
    lambda n, model: f"Counted as missing: {counted(n, 'case')} that {model!r} lacks.",
)
MODEL_MISSING_TRIALS = NoteTemplate(
    "model_missing_trials",
    lambda model, n, total: f"{model!r} has no value in {out_of(n, total, 'trial')}.",
)
MODEL_TIMED_OUT = NoteTemplate(
    "model_timed_out",
    lambda model, n: (
        f"{model!r} timed out in {counted(n, 'trial')}, so its mean is a lower limit, and it "
        "can't be shown to be the faster."
    ),
)
NO_SHARED_CASE = Note("no_shared_case", "No case has a value for both models.")
ONE_SHARED_CASE = Note(
    "one_shared_case", "One case says little about new cases; see over='repetitions'."
)
NEVER_DIFFER = Note(
    "never_differ",
    "The models never differ, and the value has no upper end, so the interval can't allow for a "
    "rare difference. Pass `scale=` if it has one.",
)
VERDICT_HOLDS = NoteTemplate(
    "verdict_holds",
    lambda bounded: (
        "The verdict holds if every missing trial had gone against the leader"
        f"{'' if bounded else ', within the range of values seen'}."
    ),
)
MISSING_COULD_EXPLAIN = Note(
    "missing_could_explain", "The missing trials could account for the difference."
)
CHANCE_COULD_EXPLAIN = Note(
    "chance_could_explain",
    "The interval leaves out 0, but among this many pairs that could be chance.",
)

# Ranks and the leaderboard

NO_RANK = Note("no_rank", "No trial has a value, so this model has no rank.")
NO_COMMON_CASE = Note(
    "no_common_case", "No case has a value for every model, so the chance of being best is unknown."
)
RANK_ALLOWS_FOR_CASES = NoteTemplate(
    "rank_allows_for_cases",
    lambda n: f"The rank range allows for {counted(n, 'case')} that only other models have.",
)
OTHER_CASES = NoteTemplate(
    "other_cases",
    lambda n: f"Its estimate lacks {counted(n, 'case')} that other models have.",
)
UNRANKED_RIVAL = Note("unranked_rival", "A model with no value could lie above or below this one.")
RANK_ALLOWS_FOR_MISSING = NoteTemplate(
    "rank_allows_for_missing", lambda n: f"The rank range allows for {counted(n, 'missing trial')}."
)
P_BEST_UNKNOWN = Note(
    "p_best_unknown", "Timeouts or missing values leave the chance of being best unknown."
)
SELECTED_AFTER_STOP = Note(
    "selected_after_stop",
    "There is no selected_estimate after an early stop. Run the other trials to get one.",
)
SELECTED_WITH_LABELS = Note(
    "selected_with_labels",
    "With `label` there is no selected_estimate or pass_all: they need a label on every trial.",
)
WINNER = Note("winner", "The winner: the data shows that it beats all the others.")
NO_WINNER_AFTER_STOP = Note(
    "no_winner_after_stop",
    "These intervals name no winner. The verdict of the rule or race that stopped the run holds "
    "all the same.",
)
NO_WINNER = Note(
    "no_winner", "No winner: the data does not show that one model beats all the others."
)
P90_TIMED_OUT = NoteTemplate(
    "p90_timed_out", lambda metric: f"Timeouts make the P90 of {metric!r} a lower limit."
)
COST_UNKNOWN = Note("cost_unknown", "Its cost is unknown.")
PASS_ALL_LEAVES_OUT = NoteTemplate(
    "pass_all_leaves_out",
    lambda n, k: f"pass_all leaves out {counted(n, 'case')} with under {k} trials.",
)
PASS_ALL_UNKNOWN = NoteTemplate(
    "pass_all_unknown", lambda k: f"No pass_all: too many cases have under {k} trials."
)
NO_COMBINED_SCORE = NoteTemplate(
    "no_combined_score", lambda metric: f"No combined score: {metric!r} is unknown."
)
MEASURE_MISSING_TRIALS = NoteTemplate(
    "measure_missing_trials", lambda metric, n: f"{metric!r} has no value in {counted(n, 'trial')}."
)

# Gates

MISSING_COULD_CHANGE_VERDICT = Note(
    "missing_could_change_verdict", "The missing trials could change the verdict."
)
ONLY_ESTIMATE_MEETS = Note(
    "only_estimate_meets", "The estimate meets the requirement, but the interval does not."
)
NO_BASELINE = Note("no_baseline", "The baseline has no trials here.")
RUN_STOPPED = Note("run_stopped", "The run was stopped early.")

# A run against earlier ones

NOT_IN_BASELINE = Note("not_in_baseline", "The baseline has no trial of it.")
NOT_IN_THIS_RUN = Note("not_in_this_run", "This run has no trial of it.")
UNMATCHED_CASES = NoteTemplate(
    "unmatched_cases", lambda n: f"Leaves out {counted(n, 'case')} that only one run has."
)
SHARED_TRIALS = NoteTemplate(
    "shared_trials",
    lambda n: (
        f"No new evidence: {counted(n, 'trial')} that the baseline holds too. Run with "
        "reuse=False to ask again."
    ),
)
REDONE_TRIALS = NoteTemplate(
    "redone_trials",
    lambda n: f"No fair evidence: {counted(n, 'trial')} asked again only after failing.",
)
RESCORED = Note("rescored", "The same replies are scored differently, so the scoring has changed.")
COUNTED_AGAINST = NoteTemplate(
    "counted_against", lambda n: f"{counted(n, 'missing trial')} counted against a change."
)
TOO_FEW_TRIALS = NoteTemplate(
    "too_few_trials",
    lambda needed: f"Too few trials to ever show a change: each run needs {needed} repetitions.",
)
MEAN_DISAGREES = Note("mean_disagrees", "The test shows a change that the mean does not follow.")
SEEN_TRIALS = NoteTemplate(
    "seen_trials", lambda n: f"No new evidence: {counted(n, 'trial')} from an earlier run."
)
NEW_LEVEL = Note("new_level", "Clearly better than before, so later runs are held to this level.")

# Plans

PILOT_TOO_SMALL = NoteTemplate(
    "pilot_too_small",
    lambda needs_repetitions: (
        "The pilot needs "
        + ("repeated cases" if needs_repetitions else "two cases that the models share")
        + " to show how results vary."
    ),
)
PILOT_NOT_REPEATED = Note(
    "pilot_not_repeated", "The pilot has no repetitions, so it can't show what they would save."
)
SIZE_TOO_LARGE = NoteTemplate("size_too_large", lambda most: f"A missing size is above {most:,}.")
ASSUMED_RIVAL = Note(
    "assumed_rival", "Assumes a rival that varies as much, on other cases; a like one needs less."
)
ROUGH_PLAN = NoteTemplate("rough_plan", lambda n, unit: f"Rough: it rests on {counted(n, unit)}.")
PILOT_HAS_GAPS = Note(
    "pilot_has_gaps", "Missing trials and timeouts, which the pilot has, will lower the power."
)

# Availability

NO_REQUESTS = Note("no_requests", "No request was sent.")

# Votes between two replies

VOTES_INDEPENDENT = Note(
    "votes_independent", "Votes count as independent; pass `case=` if several share a prompt."
)
UNUSABLE_VOTES = NoteTemplate(
    "unusable_votes", lambda n: f"Left out: {counted(n, 'vote')} without two models and a winner."
)
WINNERS_READ_AS_SIDES = Note(
    "winners_read_as_sides", "Winners were read as sides, though they are also the models' names."
)
VOTES_ON_ONE_CASE = Note("votes_on_one_case", "An interval needs votes on at least two cases.")
VOTES_ON_FEW_CASES = Note("votes_on_few_cases", "With under 10 cases the interval is rough.")
WON_EVERY_VOTE = Note("won_every_vote", "It won every vote, so it may be stronger by any amount.")
LOST_EVERY_VOTE = Note("lost_every_vote", "It lost every vote, so it may be weaker by any amount.")
ONLY_OPEN_VOTES = Note(
    "only_open_votes", "Asked only where the vote was still open, so on the harder pairs."
)

# Agreement among judges

JUDGE_WITH_ITSELF = Note(
    "judge_with_itself", "The judge is compared with itself, when asked again."
)
FIRST_RATING = Note(
    "first_rating", "Each judge's first rating counts; pairwise=True compares a judge with itself."
)
RATINGS_ALL_SAME = Note("ratings_all_same", "Undefined: every rating is the same.")
UNDEFINED = Note("undefined", "Undefined on these items.")
ITEMS_RATED_ONCE = NoteTemplate(
    "items_rated_once", lambda n: f"Left out: {counted(n, 'item')} with one rating."
)
NO_ITEM_RATED_TWICE = Note("no_item_rated_twice", "No item has two ratings.")
NOT_CATEGORIES = NoteTemplate(
    "not_categories",
    lambda most: f"Scores with over {most} values are no categories; cut them first.",
)
KAPPA_NEEDS_TWO = Note("kappa_needs_two", "Cohen's kappa is for two judges; pass pairwise=True.")
ICC_NEEDS_SCALE = Note("icc_needs_scale", "An ICC needs ratings on a scale, not categories.")
ONLY_COMPLETE_ITEMS = Note("only_complete_items", "Only items that every judge rated count.")

# Judges against labels

ONLY_THE_VOTE = Note("only_the_vote", "Some judges were skipped, so only the vote is measured.")
NO_SCORED_LABEL = Note("no_scored_label", "No labelled item has a score.")
NO_LABELLED_PASS = Note("no_labelled_pass", "No item with a score is labelled as a pass.")
NO_LABELLED_FAIL = Note("no_labelled_fail", "No item with a score is labelled as a fail.")
FOLDS_NEED_TWO_CASES = Note("folds_need_two_cases", "Cross-fitting needs labels on two cases.")
UNSCORED_LABELS = NoteTemplate(
    "unscored_labels", lambda n: f"No score on {counted(n, 'labelled item')}."
)
MAP_ON_FEW_LABELS = NoteTemplate(
    "map_on_few_labels", lambda n: f"The map rests on only {counted(n, 'label')}."
)

# Rates that labels imply

NO_LABEL = Note("no_label", "No trial has a label.")
FEW_LABELS = NoteTemplate(
    "few_labels",
    lambda n, enough: (
        f"Only {counted(n, 'label')}; the interval is shown to hold from {enough} on."
    ),
)
LABELS_AGAINST_JUDGE = Note(
    "labels_against_judge",
    "The labels run against the judge. Does a label of 1 or yes mean a pass?",
)
DRAW_LACKS_LABELS = NoteTemplate(
    "draw_lacks_labels",
    lambda n, is_ignored: (
        f"The draw lacks {counted(n, 'label')}, left empty or on trials added since. The interval "
        f"{'ignores' if is_ignored else 'allows for any answer to'} those; ef.sample hands them "
        "out."
    ),
)
CRASHES_FAIL = NoteTemplate(
    "crashes_fail", lambda n: f"Counted as failed without a label: {counted(n, 'crashed trial')}."
)
UNJUDGED_TRIALS = NoteTemplate(
    "unjudged_trials",
    lambda n: f"The judge gave no score in {counted(n, 'trial')}, which still count.",
)
NO_REPLY_OR_SCORE = NoteTemplate(
    "no_reply_or_score", lambda n: f"Left out: {counted(n, 'trial')} with no reply and no score."
)
ABOUT_MODEL = NoteTemplate("about_model", lambda model, notes: f"For {model!r}: {joined(notes)}")
UNPAIRED_CASES = NoteTemplate(
    "unpaired_cases", lambda n: f"Left out: {counted(n, 'case')} that one model lacks."
)
