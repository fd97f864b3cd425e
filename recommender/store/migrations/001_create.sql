CREATE TABLE tasks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    endpoint TEXT NOT NULL,
    project INTEGER NOT NULL,
    layer TEXT NOT NULL,
    feature TEXT NOT NULL,
    owner TEXT NOT NULL,
    shape TEXT NOT NULL,
    train_requested INTEGER NOT NULL DEFAULT 0,
    -- A quick update is due while learned_revision is behind revision.
    revision INTEGER NOT NULL DEFAULT 0,
    learned_revision INTEGER NOT NULL DEFAULT 0,
    -- Counts changes to the annotations alone, for the nightly job.
    data_revision INTEGER NOT NULL DEFAULT 0,
    last_version INTEGER NOT NULL DEFAULT 0,
    model TEXT,
    error TEXT,
    UNIQUE (endpoint, project, layer, feature, owner)
);

CREATE TABLE copies (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    document TEXT NOT NULL,
    annotator TEXT NOT NULL,
    stage TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    changed INTEGER,
    content BLOB NOT NULL,
    PRIMARY KEY (task, document, annotator, stage)
);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    state TEXT NOT NULL,
    detail TEXT NOT NULL DEFAULT '',
    attempt INTEGER NOT NULL DEFAULT 0,
    data_revision INTEGER,
    base_encoder TEXT,
    updated REAL NOT NULL
);

CREATE INDEX runs_by_task ON runs (task);

-- How the last sync of each project ended. Project -1 stands for the whole instance, here and below.
CREATE TABLE syncs (
    instance TEXT NOT NULL,
    project INTEGER NOT NULL,
    finished REAL NOT NULL,
    error TEXT,
    PRIMARY KEY (instance, project)
);

CREATE TABLE sync_requests (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL UNIQUE
);

CREATE TABLE acceptance (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    label TEXT NOT NULL,
    accepted INTEGER NOT NULL,
    rejected INTEGER NOT NULL,
    PRIMARY KEY (task, label)
);

CREATE TABLE sightings (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    document TEXT NOT NULL,
    name TEXT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (task, document)
);

CREATE TABLE doubts (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    text_digest BLOB NOT NULL,
    doubts TEXT NOT NULL,
    PRIMARY KEY (task, text_digest)
);
