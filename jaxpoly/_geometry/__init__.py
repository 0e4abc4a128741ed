"""Coordinates for the cells: points, volumes, affine maps and meshes, for all cells at once."""

from jaxpoly._geometry.affine import neuron_planes, output_maps
from jaxpoly._geometry.curvature import curvature_of
from jaxpoly._geometry.export import mesh_writer
from jaxpoly._geometry.interior import interior_points, sharp_vertices
from jaxpoly._geometry.mesh import Mesh, mesh_of
from jaxpoly._geometry.polygons import counterclockwise, rims
from jaxpoly._geometry.sizes import measures, volumes
from jaxpoly._geometry.surface import Surface
