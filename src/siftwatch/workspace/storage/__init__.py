"""What is on disk: the database, the flows, the pool and the models."""
