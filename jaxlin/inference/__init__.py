"""Standard errors, tests and intervals, from the Hessian or by the bootstrap."""
