-- What identifies each synced project in INCEpTION. A row is deleted with the oldest of the project's tasks, so a
-- project that was forgotten leaves its id free for another.
CREATE TABLE project_identities (
    instance TEXT NOT NULL,
    project INTEGER NOT NULL,
    anchor_task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    record TEXT NOT NULL,
    PRIMARY KEY (instance, project)
);

-- Projects whose export had no recommender with one of our URLs.
CREATE TABLE unrelated_projects (
    instance TEXT NOT NULL,
    project INTEGER NOT NULL,
    slug TEXT NOT NULL,
    PRIMARY KEY (instance, project)
);
