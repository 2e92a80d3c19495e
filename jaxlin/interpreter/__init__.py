"""Reading a jaxpr, and evaluating it with NumPy."""
