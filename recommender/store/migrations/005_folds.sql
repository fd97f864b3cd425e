-- A row outlives its document, since a fine-tuned encoder may have trained on the text.
CREATE TABLE folds (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    text_digest TEXT NOT NULL,
    fold INTEGER NOT NULL,
    PRIMARY KEY (task, text_digest)
) WITHOUT ROWID;

-- Tasks with an encoder that was fine-tuned while a hash of the text chose the held-out documents.
CREATE TABLE hash_split_tasks (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE
);

INSERT INTO hash_split_tasks SELECT DISTINCT task FROM runs WHERE state IN ('promoted', 'running');
