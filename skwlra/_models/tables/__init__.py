"""What `WLRAImputer` adds to its model: categories, ranges, skew and clusters."""
