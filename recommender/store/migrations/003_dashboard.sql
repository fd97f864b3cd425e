-- What the learner last found out about a task, one row for each kind of finding.
CREATE TABLE findings (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    kind TEXT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (task, kind)
);

CREATE TABLE review_requests (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    begun INTEGER NOT NULL DEFAULT 0
);

-- When INCEpTION last sent each kind of request.
CREATE TABLE calls (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    verb TEXT NOT NULL,
    time REAL NOT NULL,
    PRIMARY KEY (task, verb)
);
