import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import evalframe as ef
from tests.support.quick import only, run
from tests.validation import section_statistics as study

LABELS = study.simulated_labels([0.5, 0.3, 0.2], 0.75)[:90]


def values(table, metric, column="estimate"):
    return table.loc[table["metric"] == metric, column].tolist()


def test_estimates_equal_scikit_learns(shared_data):
    trials = study.mmlu_letters(shared_data)
    found, pair = ef.classification(trials), (trials["expected"], trials["response"])
    letters = list("ABCDEFGHIJ")
    assert values(found, "f1", "category") == letters
    assert values(found, "accuracy") == pytest.approx([metrics.accuracy_score(*pair)])
    macro = metrics.f1_score(*pair, labels=letters, average="macro")
    assert values(found, "macro_f1") == pytest.approx([macro])
    *scores, support = metrics.precision_recall_fscore_support(*pair, labels=letters)
    for name, expected in zip(("precision", "recall", "f1"), scores, strict=True):
        assert values(found, name) == pytest.approx(expected)
    assert values(found, "recall", "support") == support.tolist()


def test_the_limits_from_counts_are_those_of_leaving_out_each_case():
    def macro_f1(trials):
        return metrics.f1_score(trials["expected"], trials["response"], average="macro")

    slow, fast = only(ef.estimate(LABELS, macro_f1)), ef.classification(LABELS).iloc[1]
    assert [fast.ci_low, fast.ci_high] == pytest.approx([slow.ci_low, slow.ci_high], abs=0.004)


def test_repeating_a_case_adds_no_weight_and_no_certainty():
    repeated = pd.concat([LABELS, LABELS[:20], LABELS[:20]])
    columns = ["estimate", "ci_low", "ci_high", "support"]
    pd.testing.assert_frame_equal(
        *(ef.classification(each)[columns] for each in (repeated, LABELS))
    )


def test_spelling_is_ignored_and_a_crash_is_a_miss_but_an_outage_is_missing():
    replies = {"a": " Spam.", "b": '"ham"', "c": "I wonder", "d": "SPAM"}

    def target(query):
        if query == "e":
            raise ef.Unavailable("down")
        return replies[query]

    keys = {"a": "spam", "b": "ham", "c": "ham", "d": "ham", "e": "spam", "f": "spam"}
    results = run(target, [{"query": q, "expected": key} for q, key in keys.items()], retries=0)
    found = ef.classification(results, missing="ignore")
    assert values(found, "accuracy") == [2 / 5]
    assert values(found, "precision") == [1, 1 / 2]
    assert (found.loc[0, "n_missing"], values(found, "recall", "category")) == (1, ["ham", "spam"])
    assert "2 of 5 trials named no category" in found.loc[0, "note"]


def test_missing_trials_widen_the_interval_by_what_they_could_change():
    lost = LABELS.index[LABELS["expected"] != LABELS["response"]]
    trials = LABELS.assign(response=LABELS["response"].mask(LABELS.index.isin(lost)))
    truth = ef.classification(LABELS)["estimate"]
    assert (ef.classification(trials)["ci_low"] <= truth).all()
    assert (ef.classification(trials, missing="ignore")["ci_low"] > truth)[:2].all()


def test_intervals_cover_with_a_rare_class():
    found = study.classification_coverage(study.simulated_labels([0.9, 0.1], 0.95), 50, 150)
    assert min(found.values()) >= 0.93


def test_free_form_answers_are_refused():
    with pytest.raises(ValueError, match="1,000 categories"):
        ef.classification(pd.DataFrame({"expected": range(1001), "response": 0}))


def test_the_chart_shows_scikit_learns_matrix():
    shown = [
        text.get_text() for text in ef.plot.confusion(LABELS).texts if text.get_gid() == "cell"
    ]
    shares = metrics.confusion_matrix(LABELS["expected"], LABELS["response"], normalize="true")
    assert list(map(float, shown)) == pytest.approx(100 * shares.ravel(), abs=0.51)


def test_agreement_and_the_vote_match_their_expectations():
    # Five answers, each right with a chance of 0.7 and otherwise the one wrong answer.
    right = np.random.default_rng(0).random(20_000) < 0.7
    trials = pd.DataFrame({"case": np.arange(20_000) // 5, "response": np.where(right, "4.0", "5")})
    found = ef.consistency(trials.assign(expected=4), actual="expected")
    assert found["metric"].tolist() == ["agreement", "majority_accuracy"]
    truth = [0.7**2 + 0.3**2, 0.83692]
    assert ((found["ci_low"] < truth) & (truth < found["ci_high"])).all()


def test_a_tie_earns_its_share_and_no_answer_agrees_with_none():
    trials = pd.DataFrame({"case": [1, 1, 2, 2], "response": ["a", "b", None, None]})
    found = ef.consistency(trials.assign(expected="a", status="ok"), actual="expected")
    assert found["estimate"].tolist() == [0, 0.25]
    with pytest.raises(ValueError, match="No case is repeated"):
        ef.consistency(trials[::2])


def test_clusters_widen_the_agreement_and_leave_each_case_its_weight():
    # Thirty cases of one passage always agree, and ten of their own never do.
    rows = [
        (case, "long" if case < 30 else str(case), "a" if case < 30 else answer)
        for case in range(40)
        for answer in "ab"
    ]
    trials = pd.DataFrame(rows, columns=["case", "passage", "response"])
    plain, clustered = (only(ef.consistency(trials, clustered_by=by)) for by in (None, "passage"))
    assert plain.estimate == clustered.estimate == 0.75
    assert clustered.ci_low < plain.ci_low


def test_an_empty_reply_is_a_miss_and_an_unknown_one_is_missing():
    trials = pd.DataFrame({"case": range(8), "expected": list("ab") * 4})
    empty = ef.classification(trials.assign(response=["a", "b", "a", ""] * 2)).iloc[0]
    unknown = ef.classification(trials.assign(response=["a", "b", "a", None] * 2)).iloc[0]
    assert (empty.estimate, empty.n_missing) == (0.75, 0)
    assert (unknown.estimate, unknown.n_missing) == (1, 2)


def test_true_is_one_as_in_scikit_learn():
    trials = pd.DataFrame({"expected": [True, False] * 4, "response": [1, 0, 1, 1] * 2})
    expected = metrics.f1_score(trials["expected"], trials["response"], average="macro")
    assert values(ef.classification(trials), "macro_f1") == pytest.approx([expected])


def test_a_letter_that_was_read_stands_for_its_choices_text():
    orders = [["spam", "ham"], ["ham", "spam"]] * 3
    cases = [
        {"query": f"Mail {n}", "choices": order, "expected": "spam" if n < 4 else "ham"}
        for n, order in enumerate(orders)
    ]
    results = run(lambda query: "The answer is A.", cases, [ef.metrics.choice()], repetitions=2)
    pair = [case["expected"] for case in cases], [order[0] for order in orders]
    for data in (results, results.trials.astype({"choices": str})):
        found = ef.classification(data, "choice.answer")
        assert values(found, "precision") == pytest.approx(
            metrics.precision_score(*pair, average=None)
        )
    voted = ef.consistency(results, "choice.answer", actual="expected")
    assert values(voted, "majority_accuracy") == [only(ef.summary(results, "passed")).estimate]


def test_a_number_that_was_read_is_right_however_the_key_is_written():
    replies = {"1,000": "1000", "0.50": "0.5", "$18": "18", "1/2": "0.5", "7": "1000"}
    cases = [{"query": key, "expected": key} for key in replies]
    results = run(lambda query: replies[query], cases, [ef.metrics.numeric_match()], repetitions=2)
    voted = ef.consistency(results, "numeric_match.answer", actual="expected")
    assert values(voted, "majority_accuracy") == pytest.approx([0.8])
    found = ef.classification(results, "numeric_match.answer").query("category == '1,000'")
    assert values(found, "precision") == [0.5]


def test_consistency_allows_for_what_lost_repetitions_might_have_said():
    def table(lost, **options):
        trials = pd.DataFrame({"case": np.arange(300) // 5, "response": ["a", "a", *lost] * 60})
        return ef.consistency(trials.assign(expected="a"), actual="expected", **options)

    bound, ignored = table([None] * 3), table([None] * 3, missing="ignore")
    assert bound["estimate"].tolist() == ignored["estimate"].tolist() == [1, 1]
    assert (ignored["ci_low"] > 0.9).all()
    for lost in ("bbb", "bcd", "aaa"):
        truth = table(lost)["estimate"]
        assert ((bound["ci_low"] <= truth) & (truth <= bound["ci_high"])).all()
