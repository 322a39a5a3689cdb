"""The tables of kernels, transfers, API calls and devices."""
