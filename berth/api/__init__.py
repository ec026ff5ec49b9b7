"""Types: the Kubernetes fields that Berth reads, its own kinds, and the schemas for user input."""
