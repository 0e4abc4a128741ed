"""What readers and networks share: dense layers, the frame of a slice, and exact reading of arrays."""
