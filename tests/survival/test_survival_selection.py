import numpy as np
import pytest
from cohorts import cohort, outcomes
from sklearn.base import clone

import featurelung as fl

SELECTORS = [fl.GeneticSelector(random_state=0), fl.LassoSelector(), fl.MRMRSelector()]


@pytest.mark.parametrize("selector", SELECTORS, ids=repr)
class TestEvery:
    def test_finds_the_hazard_and_not_the_censoring(self, selector):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(400, 200))
        y = outcomes(0.7 * X[:, 5] - 0.7 * X[:, 9], rng, follow_up=np.exp(1.5 * X[:, 0]))
        kept = set(clone(selector).fit(X, y, np.arange(400)).get_support(True))
        assert {5, 9} <= kept
        assert 0 not in kept
        assert len(kept) < 20

    def test_refuses_too_few_events_and_another_outcome(self, selector):
        X, y = cohort()
        with pytest.raises(ValueError, match="holds survival"):
            clone(selector).set_params(outcome="classes").fit(X, y)
        y["event"] = False
        with pytest.raises(ValueError, match="at least 2 events"):
            clone(selector).fit(X, y)


@pytest.mark.parametrize(
    "fitness",
    [{"estimator": fl.CoxModel(0.01)}, {"scoring": lambda model, X, y: model.score(X, y)}],
)
@pytest.mark.parametrize("groups", [None, np.arange(200) // 2])
def test_evolution_can_be_scored_by_concordance(fitness, groups):
    X, y = cohort(200)
    y["event"] |= groups is None  # Nobody is censored.
    selector = fl.GeneticSelector(**fitness, cv=3, size_penalty=0.05, random_state=0)
    assert selector.fit(X, y, groups).get_support(True).tolist() == [0, 1]
