-- What a run trained on, how it scored, and with which settings.
ALTER TABLE runs ADD COLUMN record TEXT;
-- Attempts that went wrong. One that a restart of the server cut short is not among them.
ALTER TABLE runs ADD COLUMN failures INTEGER NOT NULL DEFAULT 0;

-- The run whose fine-tuned encoder the task is to use. With none, it is the pretrained one.
ALTER TABLE tasks ADD COLUMN chosen INTEGER;
ALTER TABLE tasks ADD COLUMN pinned INTEGER NOT NULL DEFAULT 0;

UPDATE tasks SET chosen = (SELECT max(id) FROM runs WHERE runs.task = tasks.id AND state = 'promoted');
