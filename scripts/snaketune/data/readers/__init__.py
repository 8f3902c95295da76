"""One reader a format. Each yields Arrow tables whose columns are named by role: see `records`."""
