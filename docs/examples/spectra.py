"""Denoise spectra that have an error bar for every pixel, beside plain PCA."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer

from skwlra import RiemannianWLRACV
from skwlra.plotting import plot_components, plot_validation_curve

WAVELENGTH = np.linspace(400, 700, 150)


def bump(centre: float, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((WAVELENGTH - centre) / width) ** 2)


def make_spectra(n_spectra: int = 300) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mixtures of three sources: the measured flux, its error bars, and the truth."""
    rng = np.random.default_rng(0)
    sources = [bump(520, 90), bump(486, 6) + 2 * bump(656, 6), bump(440, 10) + bump(590, 10)]
    truth = rng.uniform(0, 2, (n_spectra, 3)) @ np.array(sources)
    # Exposures differ, the sky is bright at 558 nm, and cosmic rays hit 2% of the pixels.
    sigma = rng.uniform(0.1, 0.5, (n_spectra, 1)) * (1 + 5 * bump(558, 4))
    sigma[rng.random(sigma.shape) < 0.02] *= 10
    flux = rng.normal(truth, sigma)
    for spectrum, start in zip(flux, rng.integers(0, 135, n_spectra), strict=True):
        spectrum[start : start + 15] = np.nan  # a gap in the detector
    return flux, sigma, truth


def main() -> None:
    flux, sigma, truth = make_spectra()

    model = RiemannianWLRACV(random_state=0)
    weighted = model.inverse_transform(model.fit_transform(flux, weights=1 / sigma**2))

    # PCA takes neither gaps nor error bars. It is told the true rank.
    pca = PCA(3, random_state=0)
    plain = pca.inverse_transform(pca.fit_transform(SimpleImputer().fit_transform(flux)))

    print(f"Rank chosen: {model.n_components_}")
    print("RMS error against the true spectra")
    for name, estimate in {"measured": flux, "PCA": plain, "skwlra": weighted}.items():
        print(f"  {name:<9}{np.sqrt(np.nanmean((estimate - truth) ** 2)):.3f}")

    figure, axes = plt.subplot_mosaic("AA;BC", figsize=(10, 7), layout="constrained")
    ax = axes["A"]
    ax.errorbar(WAVELENGTH, flux[0], sigma[0], fmt=".", color="0.7", lw=0.7, label="measured")
    ax.plot(WAVELENGTH, truth[0], "k--", label="truth", zorder=5)
    ax.plot(WAVELENGTH, plain[0], color="C1", label="PCA", zorder=3)
    ax.plot(WAVELENGTH, weighted[0], color="C0", label="skwlra", zorder=4)
    ax.set(title="The first spectrum", xlabel="wavelength (nm)", ylabel="flux", ylim=(-1.5, 4))
    ax.legend(ncols=4, loc="upper left", framealpha=1)
    plot_components(model, x=WAVELENGTH, ax=axes["B"])
    axes["B"].set(title="Components", xlabel="wavelength (nm)", ylim=(-0.15, 0.45))
    plot_validation_curve(model, ax=axes["C"]).set_title("Choosing the rank and lam")
    figure.savefig("spectra.png", dpi=90)
    print("Saved spectra.png")


if __name__ == "__main__":
    main()
