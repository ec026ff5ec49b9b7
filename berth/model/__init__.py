"""What rules read and return: a snapshot of the cluster, and a plan of writes."""
