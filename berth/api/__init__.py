"""Types: the Kubernetes fields that Berth reads, its two kinds, and the schemas for what people write."""
