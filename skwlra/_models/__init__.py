"""The model families. They are siblings, and none imports another."""
