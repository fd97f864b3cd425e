-- NULL in copies that were stored before this column existed, until one of them is looked up by its text.
ALTER TABLE copies ADD COLUMN text_digest BLOB;

CREATE INDEX copies_by_text ON copies (task, text_digest);

-- Whether one user's /train requests list different subsets of their documents, as several recommenders' do.
ALTER TABLE tasks ADD COLUMN has_partial_requests INTEGER NOT NULL DEFAULT 0;

-- What our models predicted for a text. `task_id` is NULL for `welt predict`, whose files can reach any task.
CREATE TABLE model_outputs (
    id INTEGER PRIMARY KEY,
    text_digest BLOB NOT NULL,
    task_id INTEGER REFERENCES tasks ON DELETE CASCADE,
    annotator TEXT NOT NULL,
    output_digest BLOB NOT NULL,
    content BLOB NOT NULL
);

CREATE INDEX model_outputs_by_text ON model_outputs (text_digest);

-- A copy without a row here holds none of our output.
CREATE TABLE provenance (
    task_id INTEGER NOT NULL,
    document TEXT NOT NULL,
    annotator TEXT NOT NULL,
    stage TEXT NOT NULL,
    -- These repeat parts of `content`, for queries.
    source TEXT NOT NULL,
    unverified_count INTEGER NOT NULL,
    correction_count INTEGER NOT NULL,
    is_excluded INTEGER NOT NULL,
    -- The sync or import that brought the copy has not ended.
    is_in_open_batch INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (task_id, document, annotator, stage),
    FOREIGN KEY (task_id, document, annotator, stage) REFERENCES copies ON DELETE CASCADE
);
