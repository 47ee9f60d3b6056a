"""Starting or joining Ray, knowing what it can give, and running work in parallel on it."""
