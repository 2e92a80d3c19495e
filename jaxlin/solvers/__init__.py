"""One loop, one line search, one stopping rule, then one file a method."""
