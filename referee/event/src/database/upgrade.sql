-- From version 1 to 2. Foreign keys must be off, or dropping `results` would take the findings along.

CREATE TEMP TABLE old_files AS SELECT * FROM files;
CREATE TEMP TABLE old_results AS SELECT * FROM results;
DROP VIEW findings;
DROP VIEW verdicts;
DROP TABLE files;
DROP TABLE results;
ALTER TABLE traces ADD COLUMN run TEXT;
ALTER TABLE traces ADD COLUMN is_pack INTEGER;
ALTER TABLE passes ADD COLUMN typed TEXT;

-- @schema@

INSERT INTO files SELECT path, stamp, trace, error, 0, CAST(path AS BLOB) FROM old_files;

-- Version 1 hid an alert behind a replay that fell short.
INSERT INTO results
    SELECT trace, pass,
           iif(EXISTS (SELECT 1 FROM result_findings AS found
                       WHERE (found.trace, found.pass) = (old.trace, old.pass) AND severity = 'alert' AND analyzer <> 'replay'),
               'alert', verdict),
           reason, instructions, budget, iif(verdict IN ('clean', 'alert'), 'full', verdict)
    FROM old_results AS old;

-- It kept a file's contents, and not its name.
UPDATE passes SET typed = name || coalesce((
    SELECT group_concat(' ' || option.key || ' ' || iif(instr(given.value, char(10)), '(a file)', quote(given.value)), '')
    FROM json_each(options) AS option, json_each(option.value) AS given
), '');

DROP TABLE old_files;
DROP TABLE old_results;
