"""The loop that runs a solver, one file for each method, and the review of each stop."""
