"""What a user declares: losses, penalties and their sums."""
