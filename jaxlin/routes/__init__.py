"""From a problem to coefficients: the plan, and the routes that it chooses among."""
