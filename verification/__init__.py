"""Checks of the paper's claims against the code that ships. Run `python -m verification`."""
