"""`make gpu-check`: whether capmill gives the CPU's results on a GPU, and how fast. It needs no network and no data."""
