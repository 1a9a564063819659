-- Format 1. Times are ISO 8601 in UTC. A flow's `row` is its place in the order of adding.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- The Parquet files under flows/. A file that is not listed here is the debris of a failed add.
CREATE TABLE parts (
    file TEXT PRIMARY KEY,
    first_row INTEGER NOT NULL,
    last_row INTEGER NOT NULL,
    flows INTEGER NOT NULL,
    first_ts TEXT,
    last_ts TEXT
);

-- Every change, in order. Rows are only ever appended, here and in `answers`.
CREATE TABLE actions (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    who TEXT NOT NULL,
    at TEXT NOT NULL,
    model INTEGER NOT NULL,          -- the version that the analyst was looking at
    teaches INTEGER NOT NULL,        -- whether it makes a new version
    note TEXT,
    detail TEXT NOT NULL,            -- JSON, by kind
    undoes INTEGER UNIQUE REFERENCES actions
);
CREATE INDEX teaching ON actions (teaches, id);

CREATE TABLE answers (
    action INTEGER NOT NULL REFERENCES actions,
    row INTEGER NOT NULL,
    uid TEXT NOT NULL,
    ts TEXT,
    label TEXT,                      -- benign or a family; null is a skip
    weight REAL NOT NULL,            -- in training; 0 keeps it out
    chance REAL,                     -- of being drawn, in an audit
    flagged INTEGER,                 -- the detector's verdict beforehand
    PRIMARY KEY (row, action)
) WITHOUT ROWID;
CREATE INDEX answers_by_action ON answers (action);
CREATE INDEX skips ON answers (action) WHERE label IS NULL;

CREATE VIEW standing_actions AS
SELECT * FROM actions a WHERE NOT EXISTS (SELECT 1 FROM actions u WHERE u.undoes = a.id);

CREATE TABLE questions (
    id INTEGER PRIMARY KEY,
    row INTEGER NOT NULL UNIQUE,
    uid TEXT NOT NULL,
    ts TEXT,
    flagged INTEGER NOT NULL,
    model INTEGER NOT NULL,
    asker TEXT NOT NULL,
    at TEXT NOT NULL
);

-- Flows kept from live traffic, as a checksum and Parquet. Their rows count down from -1.
CREATE TABLE kept (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    edition INTEGER NOT NULL,
    lowest_row INTEGER NOT NULL,
    flows BLOB NOT NULL
);

CREATE TABLE audits (
    id INTEGER PRIMARY KEY,
    model INTEGER NOT NULL,          -- the version that it judges
    at TEXT NOT NULL,
    basis TEXT NOT NULL,             -- all that its strata depend on
    strata TEXT NOT NULL             -- JSON: the number of flows in each, the flagged first
);

CREATE TABLE draws (
    id INTEGER PRIMARY KEY,
    audit INTEGER NOT NULL REFERENCES audits,
    stratum INTEGER NOT NULL,
    row INTEGER NOT NULL,
    uid TEXT NOT NULL,
    ts TEXT
);
CREATE INDEX draws_by_audit ON draws (audit, stratum);

-- The flows that are never pruned.
CREATE VIEW examined AS
SELECT row FROM answers UNION SELECT row FROM questions UNION SELECT row FROM draws;

CREATE TABLE rules (
    id INTEGER PRIMARY KEY,
    reason TEXT NOT NULL,
    address TEXT,
    source TEXT,
    target TEXT,
    port INTEGER,
    family TEXT,
    expires TEXT,
    action INTEGER NOT NULL REFERENCES actions,
    removed INTEGER REFERENCES actions
);

CREATE VIEW active_rules AS SELECT * FROM rules
WHERE removed IS NULL AND (expires IS NULL OR expires > strftime('%Y-%m-%dT%H:%M:%f', 'now'));

CREATE TABLE alerts (
    id TEXT PRIMARY KEY,
    watched INTEGER NOT NULL,        -- raised by `watch`, or else found in the stored flows
    model INTEGER NOT NULL,
    family TEXT NOT NULL,
    severity INTEGER NOT NULL,
    last_ts TEXT,
    flows INTEGER NOT NULL,
    content TEXT NOT NULL,           -- JSON
    members BLOB                     -- its stored flows' rows: zlib of 64-bit differences
);

-- A few of the flows of each alert that `watch` raised, as JSON, so that a verdict can teach.
CREATE TABLE alert_flows (
    alert TEXT NOT NULL REFERENCES alerts ON DELETE CASCADE,
    n INTEGER NOT NULL,              -- its place among the alert's flows
    flow TEXT NOT NULL,
    PRIMARY KEY (alert, n)
);

CREATE TABLE hidden (
    alert TEXT NOT NULL REFERENCES alerts ON DELETE CASCADE,
    rule INTEGER NOT NULL REFERENCES rules,
    PRIMARY KEY (alert, rule)
) WITHOUT ROWID;
CREATE INDEX hidden_by_rule ON hidden (rule);

CREATE TABLE triages (
    action INTEGER PRIMARY KEY REFERENCES actions,
    alert TEXT NOT NULL,
    confirmed INTEGER NOT NULL
);

CREATE VIEW triaged AS SELECT alert, max(action) AS action, confirmed
FROM triages JOIN standing_actions ON id = action GROUP BY alert;

CREATE VIEW inbox AS SELECT *, CASE
    WHEN confirmed THEN 'confirmed' WHEN NOT confirmed THEN 'dismissed'
    WHEN rule IS NULL THEN 'open' ELSE 'suppressed' END AS state
FROM (
    SELECT a.id, severity, last_ts, action, confirmed, (
        SELECT min(rule) FROM hidden h JOIN active_rules r ON r.id = rule WHERE h.alert = a.id
    ) AS rule
    FROM alerts a LEFT JOIN triaged t ON t.alert = a.id
);

-- Flows, and those flagged as attacks, by minutes since 1970.
CREATE TABLE activity (
    watched INTEGER NOT NULL,
    minute INTEGER NOT NULL,
    flows INTEGER NOT NULL,
    flagged INTEGER NOT NULL,
    PRIMARY KEY (watched, minute)
) WITHOUT ROWID;

-- The last word from each `watch`.
CREATE TABLE watches (
    log TEXT PRIMARY KEY,
    at TEXT NOT NULL,
    running INTEGER NOT NULL,
    flows INTEGER NOT NULL,
    warnings TEXT NOT NULL           -- JSON
);

-- The files under models/.
CREATE TABLE models (
    version INTEGER PRIMARY KEY,
    at TEXT NOT NULL,
    method TEXT NOT NULL,
    answers INTEGER NOT NULL,
    families TEXT NOT NULL           -- JSON
);

-- What follows can be rebuilt from the above and the flows.

-- The answer in force for each flow, under its family's present name.
CREATE TABLE verdicts (
    row INTEGER PRIMARY KEY,
    action INTEGER NOT NULL,
    label TEXT NOT NULL,
    weight REAL NOT NULL
);
CREATE INDEX verdicts_by_label ON verdicts (label);
CREATE INDEX verdicts_by_action ON verdicts (action);
CREATE INDEX lessons ON verdicts (action, row) WHERE weight > 0;

CREATE TABLE derived (name TEXT PRIMARY KEY, content BLOB NOT NULL);
