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

CREATE TABLE derived (name TEXT PRIMARY KEY, content BLOB NOT NULL);
