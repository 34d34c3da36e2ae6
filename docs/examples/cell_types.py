"""
Cell types from counts
======================

Each row is a cell, each column a gene, and each entry the number of times that the gene was read in
the cell. Most entries are zero, and some cells were read far more deeply than others. This example
goes from that sparse matrix to a plot of the cells' types.
"""

# %%
# Make the counts
# ---------------
# With data of your own, ``scipy.io.mmread`` reads a Matrix Market file. Put the cells in rows.

import matplotlib.pyplot as plt
import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from skwlra import RiemannianWLRA

rng = np.random.default_rng(0)
types = rng.integers(3, size=600)
profiles = np.exp(rng.normal(-2.5, 1, 400) + rng.normal(0, 0.6, (3, 400)))
depths = rng.lognormal(0, 0.7, (600, 1))
counts = csr_array(rng.poisson(depths * profiles[types]))
print(f"Stored: {counts.nnz / np.prod(counts.shape):.0%}")

# %%
# Fit the log rates
# -----------------
# ``center="both"`` gives each cell a depth of its own, so that no component is spent on it. The
# scores are then in ``embedding_``, and the logarithms of the depths in ``row_offsets_``.

model = RiemannianWLRA(2, loss="poisson", center="both", random_state=0).fit(counts)

# %%
# Look for clusters
# -----------------
# The usual way is to divide each cell by its total, and take the PCA of the logarithms. The printed
# figure is the clusters' agreement with the true types, and 1 would be perfect.

totals = counts.sum(axis=1)[:, None]
normalised = counts.toarray() / totals * np.median(totals)
logarithms = PCA(2, random_state=0).fit_transform(np.log1p(normalised))
figure, panels = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
names = "PCA of logarithms", "Poisson factors"
for panel, name, scores in zip(panels, names, (logarithms, model.embedding_), strict=True):
    clusters = KMeans(3, n_init=10, random_state=0).fit_predict(scores)
    print(f"{name}: {adjusted_rand_score(types, clusters):.2f}")
    for kind in range(3):
        panel.scatter(*scores[types == kind].T, s=8, label=f"Type {kind + 1}")
    panel.set(title=name, xlabel="Component 1", ylabel="Component 2")
panels[1].legend()
plt.show()
