"""The table of claims in docs/paper.md says what the suite checks."""

import pkgutil
import re
from pathlib import Path

from verification.claims import CLAIMS

PAGE = (Path(__file__).parents[2] / "docs" / "paper.md").read_text(encoding="utf-8")
SECTION = PAGE.partition("\n## Claims\n")[2].partition("\n## ")[0]
ROWS = [line[2:-2].split(" | ") for line in SECTION.splitlines() if line.startswith("| ")][1:]


def test_the_table_has_every_claim_with_its_method_and_scope():
    assert [(paper, name, method, scope) for paper, _, _, name, method, scope in ROWS] == [
        (claim.reference, f"`{claim.name}`", claim.method, claim.scope) for claim in CLAIMS
    ]


def test_the_code_that_the_table_names_exists():
    for _, _, code, *_ in ROWS:
        names = re.findall(r"`([^`]+)`", code)
        assert names or code == "–"
        for name in names:
            pkgutil.resolve_name(f"skwlra.{name}")
