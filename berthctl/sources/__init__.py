"""Where a command gets its picture of a cluster: from the cluster, or from files."""
