"""The losses of non-negative factors, and the noise that goes with each."""

from skwlra._models.nmf.counts import CountNoise
from skwlra._models.nmf.limits import LimitNoise
from skwlra._models.nmf.noise import Noise
from skwlra._optim.losses import LOSSES, Loss, Squared
from skwlra._optim.losses.censored import Censored
from skwlra._optim.losses.divergence import Divergence


def nmf_losses() -> dict[str, type[Loss]]:
    """By the values of `loss`."""
    return LOSSES | {"poisson": Divergence}


def noise_of(loss: Loss) -> Noise:
    if isinstance(loss, Censored):
        return LimitNoise(loss)
    return CountNoise(loss) if isinstance(loss, Divergence) else Noise(Squared())
