"""The host's side of the kernel: posing a problem, sizing buffers and settling doubts."""
