"""Speed beside the PyTorch baseline. Run `python -m benchmarks.compare --help`."""
