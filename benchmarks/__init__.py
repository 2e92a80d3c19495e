"""Speed and reliability against other libraries. Run ``python -m benchmarks``."""
