"""The changes of coordinates that a problem is solved in, and the ways back."""
