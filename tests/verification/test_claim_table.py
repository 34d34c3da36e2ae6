"""The tables of claims in the manual say what the suite checks."""

import pkgutil
import re
from pathlib import Path

from verification.claims import CLAIMS, estimators, laws

DOCS = Path(__file__).parents[2] / "docs"


def claim_rows(page):
    text = (DOCS / page).read_text(encoding="utf-8")
    section = text.partition("\n## Claims\n")[2].partition("\n## ")[0]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]


ROWS = claim_rows("paper.md")
OF_THE_PAPER = [claim for claim in CLAIMS if claim not in estimators.CLAIMS + laws.CLAIMS]


def test_the_table_has_every_claim_with_its_method_and_scope():
    assert [(paper, name, method, scope) for paper, _, _, name, method, scope in ROWS] == [
        (claim.reference, f"`{claim.name}`", claim.method, claim.scope) for claim in OF_THE_PAPER
    ]


def test_the_estimators_table_has_each_of_their_claims():
    assert [(name, subject) for name, subject, *_ in claim_rows("estimator-claims.md")] == [
        (f"`{claim.name}`", f"`{claim.reference}`") for claim in estimators.CLAIMS
    ]
    assert {claim.scope for claim in estimators.CLAIMS} == {"observed"}  # as that page says


def test_the_page_counts_the_claims():
    text = " ".join((DOCS / "paper.md").read_text(encoding="utf-8").split())
    assert f"checks {len(CLAIMS)} claims" in text
    assert f"{len(OF_THE_PAPER)} are the paper's, {len(estimators.CLAIMS)} are" in text
    assert f"and {len(laws.CLAIMS)} are" in text


def test_the_code_that_the_table_names_exists():
    for _, _, code, *_ in ROWS:
        names = re.findall(r"`([^`]+)`", code)
        assert names or code == "–"
        for name in names:
            pkgutil.resolve_name(f"skwlra.{name}")
