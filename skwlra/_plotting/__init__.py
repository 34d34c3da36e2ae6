"""The code behind `skwlra.plotting`. matplotlib is imported only when a plot is drawn."""
