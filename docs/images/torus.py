"""Draws the README's picture: `python docs/images/torus.py`. The network is that of `jaxpoly demo`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import jaxpoly
from jaxpoly import plot
from jaxpoly._cli.demo import train

params, _ = train(seed=0)
torus = jaxpoly.boundary_of(params)
level_plane = jaxpoly.slice_through(params, np.array([[-1, -1, 0], [1, -1, 0], [0, 2, 0]]))
cut = jaxpoly.complex_of(level_plane, domain=jaxpoly.Box(-3.5, 3.5))

figure = plt.figure(figsize=(10.5, 4.8), dpi=130, layout="constrained")
left, right = figure.add_subplot(121, projection="3d", elev=38), figure.add_subplot(122)
plot.boundary(torus, left, view=jaxpoly.Box([-3, -3, -1], [3, 3, 1]))
left.set_title(f"The decision boundary: Betti numbers {torus.betti()[:3]}")
plot.boundary(cut, plot.regions(cut, right))
right.set_title(f"The {len(cut.linear_regions())} linear regions in the plane $x_3 = 0$")

path = Path(__file__).with_suffix(".png")
figure.savefig(path)
Image.open(path).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(path, optimize=True)
