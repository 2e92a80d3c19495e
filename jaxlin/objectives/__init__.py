"""Value, gradient and curvature of what is minimised."""
