"""The scale of the noise, from the residuals of a fit."""

# Of a squared standard normal: exp(−γ) / 2, with Euler's γ.
GEOMETRIC_MEAN = 0.28
