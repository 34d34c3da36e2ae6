"""
Imputation in a pipeline
========================

This example removes 30% of the values from scikit-learn's wine data, whose columns are in different
units. It fills the holes with `~skwlra.WLRAImputer`, and then compares three imputers in the same
classification pipeline.
"""

# %%
# Fill a data frame
# -----------------
# The imputer needs no scaler and no rank. It sees that none of these quantities is negative, and
# that some are whole numbers. The values that were given come back unchanged.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_wine
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skwlra import WLRAImputer

complete, y = load_wine(return_X_y=True, as_frame=True)
X = complete.mask(np.random.default_rng(0).random(complete.shape) < 0.3)

imputer = WLRAImputer(random_state=0).set_output(transform="pandas")
filled = imputer.fit_transform(X)

shown = ["alcohol", "flavanoids", "hue", "proline"]
print(pd.concat({"given": X[shown], "filled": filled[shown]}, axis=1).head(4).round(2).to_string())

# %%
# Compare imputers by cross-validation
# ------------------------------------
# Each imputer learns from the training rows, and then fills the test rows. We record the error in
# the holes and the accuracy of the classifier. The scaler comes first because ``KNNImputer`` needs
# it.

imputers = {
    "SimpleImputer": SimpleImputer(),
    "KNNImputer": KNNImputer(),
    "WLRAImputer": WLRAImputer(random_state=0),
}
records = []
for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
    for name, imputer in imputers.items():
        pipeline = make_pipeline(StandardScaler(), imputer, LogisticRegression())
        pipeline.fit(X.iloc[train], y.iloc[train])
        guess = pipeline[:2].transform(X.iloc[test])
        truth = pipeline[0].transform(complete.iloc[test])
        error = np.sqrt(np.mean((guess - truth)[X.iloc[test].isna()] ** 2))
        records.append((name, error, pipeline.score(X.iloc[test], y.iloc[test])))

results = pd.DataFrame(records, columns=["imputer", "error", "accuracy"])
by_imputer = results.groupby("imputer", sort=False)
print(by_imputer.agg(["mean", "std"]).round(3).to_string())

# %%
# ``WLRAImputer`` and ``KNNImputer`` both fill the holes better than the column mean does. The
# first comes a little closer. In accuracy it is a draw, since the two differ by less than one fold
# differs from another.

figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
titles = {
    "error": "RMS error in the holes, in standard deviations\n(lower is better)",
    "accuracy": "Classification accuracy\n(higher is better)",
}
for ax, (column, title) in zip(axes, titles.items(), strict=True):
    means = by_imputer[column].mean()
    ax.plot(results["imputer"], results[column], "o", alpha=0.5, label="one fold")
    ax.plot(means.index, means, "k_", markersize=30, label="mean")
    ax.set(title=title, xlim=(-0.5, 2.5))
    ax.grid(axis="y", alpha=0.3)
axes[0].legend(markerscale=0.7)
plt.show()
