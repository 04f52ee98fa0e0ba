-- The schema that Reprise 0.1.0 made.

CREATE TABLE traces (
    id        INTEGER PRIMARY KEY,
    hash      TEXT NOT NULL UNIQUE,
    bytes     INTEGER NOT NULL,
    engine    TEXT NOT NULL,
    started   TEXT,
    command   TEXT NOT NULL,
    team      TEXT,
    round     INTEGER,
    service   TEXT,
    metadata  TEXT NOT NULL
);

CREATE TABLE files (
    path   TEXT PRIMARY KEY,
    stamp  TEXT NOT NULL,
    trace  INTEGER REFERENCES traces,
    error  TEXT,
    CHECK ((trace IS NULL) <> (error IS NULL))
) WITHOUT ROWID;

CREATE INDEX files_by_trace ON files (trace);

CREATE TABLE passes (
    id       INTEGER PRIMARY KEY,
    name     TEXT NOT NULL,
    version  TEXT NOT NULL,
    options  TEXT NOT NULL,
    UNIQUE (name, version, options)
);

CREATE TABLE asked (
    trace  INTEGER NOT NULL REFERENCES traces,
    name   TEXT NOT NULL,
    pass   INTEGER NOT NULL REFERENCES passes,
    PRIMARY KEY (trace, name)
) WITHOUT ROWID;

CREATE TABLE results (
    trace         INTEGER NOT NULL REFERENCES traces,
    pass          INTEGER NOT NULL REFERENCES passes,
    verdict       TEXT NOT NULL CHECK (verdict IN ('clean', 'alert', 'over-budget', 'diverged', 'unreadable')),
    reason        TEXT,
    instructions  INTEGER NOT NULL,
    budget        TEXT NOT NULL,
    PRIMARY KEY (trace, pass)
) WITHOUT ROWID;

CREATE TABLE result_findings (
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

-- Each result has its own copy of what was found of the replay itself.
CREATE VIEW findings AS
    SELECT trace, analyzer, kind, severity, at, pid, tid, comm, pc, message, details
    FROM asked CROSS JOIN result_findings USING (trace, pass) WHERE analyzer <> 'replay'
    UNION ALL
    SELECT DISTINCT trace, analyzer, kind, severity, at, pid, tid, comm, pc, message, details
    FROM asked CROSS JOIN result_findings USING (trace, pass) WHERE analyzer = 'replay';

CREATE VIEW verdicts AS
    SELECT path, files.trace, hash, team, round, service,
           iif(error IS NULL, coalesce(verdict, 'pending'), 'unreadable') AS verdict,
           coalesce(error, reason) AS reason, instructions
    FROM files
    LEFT JOIN traces ON traces.id = files.trace
    -- With max(), SQLite takes the other columns from the row that has the maximum.
    LEFT JOIN (
        SELECT trace, verdict, reason, instructions,
               max(CASE verdict WHEN 'clean' THEN 0 WHEN 'alert' THEN 2 WHEN 'over-budget' THEN 3
                                WHEN 'diverged' THEN 4 WHEN 'unreadable' THEN 5 ELSE 1 END)
        FROM asked LEFT JOIN results USING (trace, pass) GROUP BY trace
    ) AS worst ON worst.trace = files.trace;
