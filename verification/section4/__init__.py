"""Section 4 of the paper, run again. Run `python -m verification.section4`."""
