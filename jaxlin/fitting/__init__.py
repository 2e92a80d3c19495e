"""The entry points ``fit`` and ``minimize``, on the host or in a caller's trace."""
