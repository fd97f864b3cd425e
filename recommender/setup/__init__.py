"""Getting connected: the starter project, a new INCEpTION's settings, and the doctor's checks."""
