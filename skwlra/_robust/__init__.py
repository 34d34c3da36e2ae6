"""What all models share against wild values and steep weights."""
