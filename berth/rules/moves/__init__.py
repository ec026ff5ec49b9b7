"""PodMigrationJobs: who may move, in what order, and each step of a move."""
