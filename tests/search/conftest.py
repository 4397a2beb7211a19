import pytest
from sklearn.linear_model import LogisticRegression


@pytest.fixture
def outcome():
    """A search's table of trials, without the one column that may differ between runs."""
    return lambda search: search.cv_results_.drop(columns="time")


@pytest.fixture
def fits(monkeypatch):
    """The settings of every logistic regression that is fitted in this process."""
    seen, fit = [], LogisticRegression.fit

    def counting(self, X, y):
        seen.append(self.get_params())
        return fit(self, X, y)

    monkeypatch.setattr(LogisticRegression, "fit", counting)
    return seen
