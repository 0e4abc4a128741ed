"""Running the kernel: which programs and buffers, on which devices, and who settles its doubts."""
