"""Bare parameter trees, which hold weights and do not show how they are used."""
