-- How many of a run's failed attempts ran out of memory. Each halves the batch size of the next.
ALTER TABLE runs ADD COLUMN out_of_memory_count INTEGER NOT NULL DEFAULT 0
