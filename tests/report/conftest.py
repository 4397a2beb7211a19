import pytest

from bottomline.report import summarize


@pytest.fixture
def only_sections(monkeypatch):
    """Work out only the headline, the checks and these sections, for a test of many reports."""

    def keep(*keys):
        kept = [one for one in summarize.SECTIONS if one.key in ("checks", *keys)]
        monkeypatch.setattr(summarize, "SECTIONS", kept)

    return keep
