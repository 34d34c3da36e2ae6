"""
Sources of air pollution
========================

A station has measured twelve species in the air, every third day for three years. This example goes
from its table of concentrations and its table of uncertainties to the sources behind them.
"""

# %%
# Make the two tables
# -------------------
# With files of your own, read each with ``pandas.read_csv(file, index_col=0, parse_dates=True)``.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skwlra import WeightedNMF
from skwlra.model_selection import EntrySplitter
from skwlra.plotting import plot_contributions, plot_profiles

rng = np.random.default_rng(0)
days = pd.date_range("2020-01-01", periods=365, freq="3D", name="date")
summer = -np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365)
sources = pd.DataFrame(
    [
        [4.0, 1.4, 0.5, 0, 0, 0, 0, 0, 0, 0, 0, 0.002],  # sulphate
        [0, 0, 1.8, 0.5, 0.12, 0, 0, 0, 0, 0, 0.002, 0],  # wood smoke
        [0, 0.1, 0.7, 0.8, 0, 0, 0.02, 0.09, 0, 0.012, 0.02, 0],  # traffic
        [0.1, 0, 0, 0, 0.03, 0.3, 0.12, 0.08, 0.1, 0, 0, 0],  # soil
    ],
    columns=["SO4", "NH4", "OC", "EC", "K", "Si", "Ca", "Fe", "Al", "Cu", "Zn", "Se"],
)
seasons = np.exp(np.outer(summer, [0.8, -1.5, 0, 0.3]))
truth = pd.DataFrame(rng.gamma(0.8, seasons), days) @ sources
uncertainties = 0.1 * truth + 0.02 * truth.mean()
concentrations = (truth + rng.normal(0, uncertainties)).mask(rng.random(truth.shape) < 0.1)

# %%
# Choose the number of sources
# ----------------------------
# A weight is one over the squared uncertainty. The error on hidden entries stops falling at the
# right number, and χ² comes down to its expected value.

weights = uncertainties**-2
split = next(EntrySplitter(random_state=0).split(concentrations, weights=weights))
print("sources  hidden error  χ² / expected")
for count in (2, 3, 4, 5):
    trial = WeightedNMF(count, random_state=0).fit(split.X_train, weights=split.weights_train)
    error = split.rmse(trial.predict_entries(split.rows, split.cols))
    print(f"k={count}{error:18.5f}{trial.reduced_chi2_:15.2f}")

# %%
# Look at the profiles
# --------------------
# A bar is the share of a species that comes from a source, and a line is its 90% interval.

model = WeightedNMF(4, random_state=0).fit(concentrations, weights=weights)
resamples = model.bootstrap(concentrations, weights=weights, n_resamples=50)
plot_profiles(model, resamples)

# %%
# And at the contributions
# ------------------------
# Sulphate peaks in summer, and wood smoke in winter.

plot_contributions(model, concentrations, weights=weights)
plt.show()
