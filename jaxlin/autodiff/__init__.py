"""A loss's derivatives in eta, and what its operations show about it. Nothing here sees X."""
