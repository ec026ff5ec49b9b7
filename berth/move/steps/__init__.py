"""The steps of a PodMigrationJob, one file for each. Start with `machine`."""
