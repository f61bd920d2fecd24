"""Schemas, shards, snapshots and SQL views, and the readers and writers of outside formats."""
