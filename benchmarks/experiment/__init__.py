"""The experiment of Masden (2022): the topology of decision boundaries at initialization."""
