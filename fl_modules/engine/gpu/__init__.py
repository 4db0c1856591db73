"""What only a GPU uses: our Triton kernels, and compiling."""
