-- What counts now. An upgrade makes these anew.

DROP VIEW IF EXISTS findings;
DROP VIEW IF EXISTS file_verdicts;
DROP VIEW IF EXISTS verdicts;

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
        SELECT path, files.trace, hash, team, service,
               coalesce(round, (
                   SELECT max(0, (unixepoch(started) * 1000 - first + length) / length) FROM rounds
               )) AS round,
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
