"""The code behind `skwlra.datasets`."""
