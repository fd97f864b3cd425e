-- When the document was last in a /predict or a sync, in epoch seconds. Unannotated texts expire.
ALTER TABLE sightings ADD COLUMN last_seen REAL NOT NULL DEFAULT 0;

UPDATE sightings SET last_seen = strftime('%s', 'now');

-- The names that /train gave, by which `welt forget` finds documents. Empty if the request had none.
CREATE TABLE document_names (
    task_id INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    document TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (task_id, document)
) WITHOUT ROWID;

CREATE TRIGGER delete_name_with_last_copy AFTER DELETE ON copies
WHEN NOT EXISTS (SELECT 1 FROM copies WHERE task = old.task AND document = old.document)
BEGIN
    DELETE FROM document_names WHERE task_id = old.task AND document = old.document;
END;
