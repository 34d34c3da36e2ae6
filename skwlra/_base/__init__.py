"""The scikit-learn contract that all estimators share, a mixin for each ability, and migration."""
