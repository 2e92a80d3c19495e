"""The parts of an iteration: which way to go, and how far."""
