"""From kernels to loop nests: order, tiles, row buffers, threads and the vector axis."""
