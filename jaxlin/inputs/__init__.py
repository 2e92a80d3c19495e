"""Reading and checking X, y and labels in the forms that users hold them."""
