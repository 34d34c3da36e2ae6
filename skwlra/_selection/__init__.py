"""Choosing settings on hidden entries: the holdout and the search that all models share."""
