"""The manual's table and count of claims say what the suite checks."""

from pathlib import Path

from verification.claims import CLAIMS, estimators, laws

DOCS = Path(__file__).parents[2] / "docs"


def claim_rows(page):
    text = (DOCS / page).read_text(encoding="utf-8")
    section = text.partition("\n## Claims\n")[2].partition("\n## ")[0]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]


OF_THE_PAPER = [claim for claim in CLAIMS if claim not in estimators.CLAIMS + laws.CLAIMS]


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
