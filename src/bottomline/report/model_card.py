"""The model card: one page of facts about a policy, for those who review it."""

from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bottomline.errors import InputError, hint
from bottomline.policy.folder import DESCRIPTION
from bottomline.policy.policy import Policy
from bottomline.report.page import names_for, render
from bottomline.report.summary import Summary

# What only the user can say, with each part's heading.
STATEMENTS = {
    "purpose": "Purpose",
    "owner": "Owner",
    "limits_of_use": "Limits of use",
    "data": "About the data",
}


def read_statements(given: Any) -> dict[str, str]:
    """Check the argument ``card``."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"`card` is {given!r}. Give a dict with some of {', '.join(STATEMENTS)}.")
    for key, text in (given or {}).items():
        if key not in STATEMENTS:
            raise InputError(f"`card` has the key {key!r}. {hint(key, STATEMENTS)}")
        if not isinstance(text, str):
            raise InputError(f"In `card`, {key} is {text!r}. Give one text, in quotes.")
    return dict(given or {})


def render_card(summary: Summary, description: bytes) -> str:
    """Return the page, given the saved policy's ``policy.json``, which has its files' hashes."""
    own = {"statements": STATEMENTS, "policy_sha256": sha256(description).hexdigest()}
    return render("card.html", summary["currency"], names_for(summary) | own)


def description_of(policy: Policy) -> bytes:
    """Return the ``policy.json`` that saving the policy would write."""
    with TemporaryDirectory() as folder:
        policy.save(folder)
        return Path(folder, DESCRIPTION).read_bytes()
