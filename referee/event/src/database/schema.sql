-- The tables of the results, as they have been since version 2. docs/reference/formats/database.md describes each column.
-- incidents.sql has one more, and views.sql has the views.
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
