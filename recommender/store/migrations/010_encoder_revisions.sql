-- The hub's commit hash of each pretrained encoder when it was first loaded.
CREATE TABLE encoder_revisions (
    name TEXT PRIMARY KEY,
    revision TEXT NOT NULL
);
