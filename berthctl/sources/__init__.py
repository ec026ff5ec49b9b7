"""Where a command reads a cluster's objects: from the API server, or from files."""
