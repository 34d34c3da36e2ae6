"""Read a ratings file, and recommend films to a new user, with error bars."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skwlra import BayesianWLRA
from skwlra.datasets import from_long_table, read_ratings
from skwlra.model_selection import EntrySplitter

GENRES = ["comedy", "drama", "horror", "western"]


def write_ratings(path: str, n_users: int = 600, n_films: int = 120) -> None:
    """Make up a file of one to five stars, from users who each have a taste for each genre."""
    rng = np.random.default_rng(0)
    genre = np.arange(n_films) % len(GENRES)
    films = np.array([f"{GENRES[kind]}-{number:03}" for number, kind in enumerate(genre)])
    taste = rng.normal(0, 0.7, (n_users, len(GENRES)))[:, genre]
    generosity, quality = rng.normal(0, 0.3, (n_users, 1)), rng.normal(0, 0.4, n_films)
    stars = rng.normal(3 + generosity + quality + taste, 0.5).round().clip(1, 5).astype(int)
    popularity = rng.permutation(np.geomspace(0.01, 0.6, n_films))
    rows, cols = np.nonzero(rng.random(stars.shape) < popularity)
    users = [f"user-{row:03}" for row in rows]
    table = pd.DataFrame({"user": users, "item": films[cols], "rating": stars[rows, cols]})
    table.to_csv(path, index=False)


def main() -> None:
    write_ratings("generated-ratings.csv")
    data = from_long_table(read_ratings("generated-ratings.csv"))
    print(f"{data.X.nnz} ratings by {len(data.user_ids)} users of {len(data.item_ids)} films")

    # Check the model and its error bars on a tenth of the ratings, hidden from it.
    model = BayesianWLRA(center="both", random_state=0)
    split = next(EntrySplitter(1, random_state=0).split(data.X))
    values, std = model.fit(split.X_train).predict_entries(split.rows, split.cols, return_std=True)
    guess = np.full_like(values, split.X_train.data.mean())
    print(f"RMSE on hidden ratings: {split.rmse(values):.2f}")
    print(f"RMSE of the mean rating: {split.rmse(guess):.2f}")
    print(f"Within 1.96 error bars: {np.mean(abs(values - split.values) < 1.96 * std):.0%}")

    model.fit(data.X)

    # A new user, who likes westerns and not horror, needs no new fit.
    seen = {"western-003": 5, "western-007": 4, "horror-002": 1, "horror-006": 2, "drama-001": 3}
    table = {"user": ["new"] * len(seen), "item": list(seen), "rating": list(seen.values())}
    new = from_long_table(table, item_ids=data.item_ids)
    values, std = model.reconstruct(new.X, return_std=True)
    films = pd.DataFrame({"stars": values[0], "std": std[0]}, index=data.item_ids)
    films["average user"] = model.mean_
    top = films.drop(list(seen)).nlargest(8, "stars")
    print(f"\nBest unseen films for the new user\n{top.round(2).to_string()}")

    figure, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
    ax.errorbar(top["stars"], top.index, xerr=top["std"], fmt="o", capsize=3, label="new user")
    ax.plot(top["average user"], top.index, "x", color="C1", label="average user")
    ax.legend(loc="upper left")
    ax.set(title="Best unseen films for the new user", xlabel="predicted stars ± one error bar")
    ax.set_xlim(1, 5.5)
    ax.invert_yaxis()
    ax.grid(axis="x", alpha=0.3)
    figure.savefig("ratings.png", dpi=90)
    print("Saved ratings.png")


if __name__ == "__main__":
    main()
