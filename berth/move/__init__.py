"""PodMigrationJobs. `verdict` says whether a pod may move, and `steps` carries the move out."""
