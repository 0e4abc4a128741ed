"""A reader for each kind of model or file. Each gives a list of dense layers."""
