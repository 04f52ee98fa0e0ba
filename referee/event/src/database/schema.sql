-- Version 2. docs/database.md describes each column.
-- upgrade.sql runs this too, on the tables of version 1 that need no change.

CREATE TABLE IF NOT EXISTS traces (
    id        INTEGER PRIMARY KEY,
    hash      TEXT NOT NULL UNIQUE,
    bytes     INTEGER NOT NULL,
    engine    TEXT NOT NULL,
    started   TEXT,
    command   TEXT NOT NULL,
    team      TEXT,
    round     INTEGER,
    service   TEXT,
    metadata  TEXT NOT NULL,
    run       TEXT,
    is_pack   INTEGER
);

CREATE INDEX traces_by_run ON traces (run);

CREATE TABLE files (
    path        TEXT NOT NULL,
    stamp       TEXT NOT NULL,
    trace       INTEGER REFERENCES traces,
    error       TEXT,
    place       INTEGER NOT NULL,
    path_bytes  BLOB PRIMARY KEY,
    CHECK (trace IS NULL OR error IS NULL)
) WITHOUT ROWID;

CREATE INDEX files_by_trace ON files (trace);

CREATE TABLE IF NOT EXISTS passes (
    id       INTEGER PRIMARY KEY,
    name     TEXT NOT NULL,
    version  TEXT NOT NULL,
    options  TEXT NOT NULL,
    typed    TEXT,
    UNIQUE (name, version, options)
);

CREATE TABLE IF NOT EXISTS asked (
    trace  INTEGER NOT NULL REFERENCES traces,
    name   TEXT NOT NULL,
    pass   INTEGER NOT NULL REFERENCES passes,
    PRIMARY KEY (trace, name)
) WITHOUT ROWID;

-- Results that are no longer asked for, and whose alerts no later result has repeated or overruled.
-- `source` is the trace that has the result. It is another trace of the same run if that one's files are gone.
CREATE TABLE kept (
    trace   INTEGER NOT NULL REFERENCES traces,
    pass    INTEGER NOT NULL REFERENCES passes,
    source  INTEGER NOT NULL REFERENCES traces,
    PRIMARY KEY (trace, pass, source)
) WITHOUT ROWID;

CREATE TABLE results (
    trace         INTEGER NOT NULL REFERENCES traces,
    pass          INTEGER NOT NULL REFERENCES passes,
    verdict       TEXT NOT NULL
                  CHECK (verdict IN ('clean', 'alert', 'unchecked', 'over-budget', 'diverged', 'unreadable')),
    reason        TEXT,
    instructions  INTEGER NOT NULL,
    budget        TEXT NOT NULL,
    coverage      TEXT NOT NULL CHECK (coverage IN ('full', 'unchecked', 'over-budget', 'diverged', 'unreadable')),
    PRIMARY KEY (trace, pass)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS result_findings (
    trace     INTEGER NOT NULL,
    pass      INTEGER NOT NULL,
    number    INTEGER NOT NULL,
    analyzer  TEXT NOT NULL,
    kind      TEXT NOT NULL,
    severity  TEXT NOT NULL,
    at        INTEGER NOT NULL,
    pid       INTEGER,
    tid       INTEGER,
    comm      TEXT,
    pc        TEXT,
    message   TEXT NOT NULL,
    details   TEXT NOT NULL,
    PRIMARY KEY (trace, pass, number),
    FOREIGN KEY (trace, pass) REFERENCES results ON DELETE CASCADE
) WITHOUT ROWID;

-- Each result has its own copy of what was found of the replay itself. A kept result adds what no other has.
CREATE VIEW findings AS
    SELECT trace, analyzer, kind, severity, at, pid, tid, comm, pc, message, details
    FROM asked CROSS JOIN result_findings USING (trace, pass) WHERE analyzer <> 'replay'
    UNION ALL
    SELECT DISTINCT trace, analyzer, kind, severity, at, pid, tid, comm, pc, message, details
    FROM asked CROSS JOIN result_findings USING (trace, pass) WHERE analyzer = 'replay'
    UNION ALL
    SELECT * FROM (
        SELECT kept.trace, analyzer, kind, severity, at, pid, tid, comm, pc, message, details
        FROM kept CROSS JOIN result_findings AS found ON (found.trace, found.pass) = (source, kept.pass)
        WHERE analyzer <> 'replay'
        EXCEPT
        SELECT trace, analyzer, kind, severity, at, pid, tid, comm, pc, message, details
        FROM asked CROSS JOIN result_findings USING (trace, pass) WHERE trace IN (SELECT trace FROM kept)
    );

CREATE VIEW file_verdicts AS
    WITH worst AS (
        -- With max(), SQLite takes the other columns from the row that has the maximum.
        SELECT trace, coverage, reason, instructions,
               total(verdict = 'alert') > 0 OR trace IN (SELECT trace FROM kept) AS has_alert,
               max(CASE coverage WHEN 'full' THEN 0 WHEN 'unchecked' THEN 2 WHEN 'over-budget' THEN 3
                                 WHEN 'diverged' THEN 4 WHEN 'unreadable' THEN 5 ELSE 1 END)
        FROM asked LEFT JOIN results USING (trace, pass) GROUP BY trace
    ), checks AS (
        SELECT trace, group_concat(typed, '; ') AS checks FROM (
            SELECT trace, typed FROM asked JOIN results USING (trace, pass) JOIN passes ON id = pass
            WHERE asked.name NOT IN ('timeline', 'cost')
            UNION ALL
            SELECT trace, typed || ' (in an earlier run)' FROM kept JOIN passes ON id = pass
            ORDER BY 1, 2
        ) GROUP BY trace
    ), judged AS (
        SELECT path, files.trace, hash, team, round, service,
               CASE WHEN error IS NOT NULL THEN 'unreadable' WHEN has_alert THEN 'alert' WHEN coverage = 'full' THEN 'clean'
                    ELSE coalesce(coverage, 'pending') END AS verdict,
               coalesce(error, reason) AS reason, instructions,
               iif(error IS NULL, coverage, 'unreadable') AS coverage, checks,
               path_bytes, place, is_pack, coalesce(run, hash, path_bytes) AS run
        FROM files
        LEFT JOIN traces ON traces.id = files.trace
        LEFT JOIN worst ON worst.trace = files.trace
        LEFT JOIN checks ON checks.trace = files.trace
    ), ranked AS (
        SELECT *,
               first_value(path_bytes) OVER (PARTITION BY coalesce(trace, path_bytes) ORDER BY place, path_bytes) AS first_file,
               first_value(path_bytes) OVER best AS best_file,
               first_value(is_pack) OVER best AS best_is_pack,
               first_value(path_bytes) OVER (
                   PARTITION BY run, instructions ORDER BY verdict <> 'alert', is_pack, place, path_bytes
               ) AS best_of_its_length
        FROM judged
        WINDOW best AS (PARTITION BY run ORDER BY verdict <> 'alert', is_pack, place, path_bytes)
    )
    -- A copy or a later part counts as the first file of its trace. A pack counts as the trace that it was made from,
    -- unless only the pack has an alert, or else as another pack that ends where it does.
    SELECT path, trace, hash, team, round, service, verdict, reason, instructions, coverage, checks, path_bytes,
           CASE WHEN is_pack IS NOT TRUE THEN first_file WHEN NOT best_is_pack THEN best_file
                ELSE best_of_its_length END AS counted_as
    FROM ranked;

CREATE VIEW verdicts AS
    SELECT path, trace, hash, team, round, service, verdict, reason, instructions, coverage, checks
    FROM file_verdicts WHERE counted_as = path_bytes;
