"""Types: the Kubernetes fields that Berth reads, its own four kinds, and the schemas for user input."""
