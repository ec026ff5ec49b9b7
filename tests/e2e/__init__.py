"""What only real nodes and real traffic can show. It runs against the cluster that it is given."""
