"""Image denoising with a grid CRF. It requires Matplotlib: pip install ".[plot]".

It shows the result, or saves it if an output directory is passed as an argument.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

from maxent import Graph, GraphCRF, LogisticRegression

rng = np.random.default_rng(0)


def generate_image(size):
    """Return a binary image of random blobs, and a copy with Gaussian noise."""
    clean = (gaussian_filter(rng.normal(size=(size, size)), 6) > 0).astype(int)
    return clean, clean - 0.5 + rng.normal(0, 0.7, clean.shape)


def build_grid_graph(noisy):
    """Return a graph with one node per pixel, and edges to its right and lower neighbors."""
    node_indices = np.arange(noisy.size).reshape(noisy.shape)
    horizontal_edges = np.c_[node_indices[:, :-1].ravel(), node_indices[:, 1:].ravel()]
    vertical_edges = np.c_[node_indices[:-1].ravel(), node_indices[1:].ravel()]
    return Graph(noisy.reshape(-1, 1), np.vstack([horizontal_edges, vertical_edges]))


clean, noisy = generate_image(96)
pixel_model = LogisticRegression().fit(noisy.reshape(-1, 1), clean.ravel())
# Exact inference is intractable on a grid this wide, so fitting uses pseudo-likelihood and
# prediction uses loopy belief propagation.
grid_model = GraphCRF(symmetric=True).fit([build_grid_graph(noisy)], [clean.ravel()])

clean, noisy = generate_image(128)
panels = {"Clean": clean, "Noisy": noisy}
for name, pixels in {
    "Pixel by pixel": pixel_model.predict(noisy.reshape(-1, 1)),
    "GraphCRF": grid_model.predict_proba([build_grid_graph(noisy)])[0].argmax(axis=1),
}.items():
    print(title := f"{name}: {np.mean(pixels != clean.ravel()):.1%} wrong")
    panels[title] = pixels.reshape(clean.shape)

figure, axes = plt.subplots(1, 4, figsize=(12, 3.3), layout="constrained")
for ax, (title, pixels) in zip(axes, panels.items(), strict=True):
    ax.imshow(pixels, cmap="gray")
    ax.set(title=title, xticks=[], yticks=[])
if len(sys.argv) > 1:
    figure.savefig(Path(sys.argv[1]) / "denoising.png", dpi=80)
else:
    plt.show()
