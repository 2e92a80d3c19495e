"""What is to be fitted, once the input has been checked."""
