"""Classify wines from a table with holes, with three imputers in the same pipeline."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_wine
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skwlra import WLRAImputer


def compare(X: pd.DataFrame, y: pd.Series, complete: pd.DataFrame) -> pd.DataFrame:
    """For each imputer and split, the accuracy and the error in the test rows' holes."""
    imputers = {
        "SimpleImputer": SimpleImputer(),
        "KNNImputer": KNNImputer(),
        "WLRAImputer": WLRAImputer(random_state=0),
    }
    results = []
    for train, test in RepeatedStratifiedKFold(n_repeats=4, random_state=0).split(X, y):
        for name, imputer in imputers.items():
            # KNNImputer needs the scaler before it. The other two take any units.
            pipeline = make_pipeline(StandardScaler(), imputer, LogisticRegression())
            pipeline.fit(X.iloc[train], y.iloc[train])
            filled = pipeline[:2].transform(X.iloc[test])
            truth = pipeline[0].transform(complete.iloc[test])
            error = np.sqrt(np.mean((filled - truth)[X.iloc[test].isna()] ** 2))
            results.append((name, error, pipeline.score(X.iloc[test], y.iloc[test])))
    return pd.DataFrame(results, columns=["imputer", "error", "accuracy"])


def main() -> None:
    complete, y = load_wine(return_X_y=True, as_frame=True)
    X = complete.mask(np.random.default_rng(0).random(complete.shape) < 0.3)

    imputer = WLRAImputer(min_value=0, random_state=0).set_output(transform="pandas")
    filled = imputer.fit_transform(X)
    shown = ["alcohol", "flavanoids", "hue", "proline"]
    views = {"given": X[shown], "filled": filled[shown]}
    print(pd.concat(views, axis=1).head(4).round(2).to_string(), end="\n\n")

    results = compare(X, y, complete).groupby("imputer", sort=False)
    print(results.agg(["mean", "std"]).round(3).to_string())

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    titles = {
        "error": "RMS error in the holes, in standard deviations\n(lower is better)",
        "accuracy": "Classification accuracy\n(higher is better)",
    }
    for ax, (column, title) in zip(axes, titles.items(), strict=True):
        ax.boxplot([group[column] for _, group in results], showmeans=True)
        ax.set(title=title, xticklabels=[name for name, _ in results])
        ax.grid(axis="y", alpha=0.3)
    figure.supxlabel("Each box is 20 test sets. Triangles are means.", fontsize="medium")
    figure.savefig("table.png", dpi=90)
    print("Saved table.png")


if __name__ == "__main__":
    main()
