"""The scikit-learn contract that all models share, a mixin for each ability, and stored data."""
