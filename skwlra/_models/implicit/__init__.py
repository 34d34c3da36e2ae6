"""The fit of `ImplicitWLRA`."""
