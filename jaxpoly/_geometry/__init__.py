"""Coordinates for the cells: points, volumes, affine maps and meshes, for all cells at once."""

from jaxpoly._geometry.affine import neuron_planes, output_maps
from jaxpoly._geometry.curvature import curvature_of
from jaxpoly._geometry.mesh import Mesh, mesh_of, mesh_writer
from jaxpoly._geometry.points import counterclockwise, interior_points, rims, sharp_vertices
from jaxpoly._geometry.sizes import measures, volumes
from jaxpoly._geometry.surface import Surface
