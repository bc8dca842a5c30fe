from tests.validation import section_tools


def test_tau_bench_scores_equal_a_recount(shared_data):
    trials, names = section_tools.tau_bench(shared_data)
    assert len(trials) == 200
    for name in names:
        assert section_tools.n_agreeing(trials, name) == 200
        assert 0 < trials[name].mean() < 1


def test_bfcl_answers_get_the_scores_that_they_were_built_for(shared_data):
    assert list(section_tools.bfcl(shared_data).values()) == [(600, 600)] * 5
