-- The referee's table. It needs only `findings` and `verdicts`, so it also serves a run that has no database.

-- It has one row if rounds come from the clock. Both are in milliseconds, and `first` counts from 1970.
-- Without `first`, each recording counts its rounds from its own start.
CREATE TABLE rounds (
    length  INTEGER NOT NULL CHECK (length > 0),
    first   INTEGER
);

CREATE VIEW incidents AS
    WITH causes AS MATERIALIZED (
        -- With max(), SQLite takes the other columns from the row that has the maximum.
        SELECT trace, CAST(details ->> 'explains' AS INTEGER) AS at, details, max(details ->> 'flaw' <> 'unknown')
        FROM findings WHERE analyzer = 'pov-classify' AND kind = 'root-cause' GROUP BY 1, 2
    ), alerts AS MATERIALIZED (
        SELECT *, CAST(round((julianday(details ->> 'time') - 2440587.5) * 86400000) AS INTEGER) AS since_1970,
               CAST(round((details ->> 'seconds') * 1000) AS INTEGER) AS since_start
        FROM findings WHERE analyzer = 'pov-classify' AND kind IN ('leak', 'crash') AND severity = 'alert'
    )
    SELECT path, team,
           alerts.details ->> 'flag' AS flag,
           alerts.details ->> 'time' AS time,
           CASE WHEN length IS NULL THEN round
                WHEN first IS NULL THEN coalesce(round, 1) + since_start / length
                ELSE max(0, (since_1970 - first + length) / length) END AS round,
           alerts.details ->> 'client' AS client,
           alerts.details ->> 'request' AS request,
           coalesce(alerts.details ->> 'service', comm, service) AS service,
           alerts.details ->> 'port' AS port,
           causes.details ->> 'flaw' AS flaw,
           causes.details ->> 'program' AS program,
           causes.details ->> 'key' AS key,
           causes.details ->> 'certain' AS certain,
           trace, analyzer, kind, severity, at, pid, tid, comm, pc, message, alerts.details
    FROM alerts JOIN verdicts USING (trace) LEFT JOIN causes USING (trace, at) LEFT JOIN rounds;
