CREATE TABLE tagsets (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    -- A JSON list, or null once the feature has no tagset.
    tags TEXT NOT NULL
);
