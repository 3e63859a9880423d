CREATE TABLE tooltap.version (version integer NOT NULL);
INSERT INTO tooltap.version VALUES (1);

CREATE TABLE tooltap.records (
    id         text COLLATE "C" PRIMARY KEY,
    at         timestamptz NOT NULL,
    kind       text NOT NULL,
    experiment text COLLATE "C",
    run        text COLLATE "C",
    record     jsonb NOT NULL,
    line       text NOT NULL
);
CREATE INDEX records_by_run ON tooltap.records (run);
CREATE INDEX records_by_time ON tooltap.records (at);
CREATE INDEX runs_by_experiment ON tooltap.records (experiment, at) WHERE kind = 'run';
COMMENT ON COLUMN tooltap.records.record IS 'The record, as far as jsonb can hold it';
COMMENT ON COLUMN tooltap.records.line IS 'The record, byte for byte as a trace file has it';

-- As in `score`, a run's earliest record stands, and later ones fill what it lacks.
CREATE VIEW tooltap.runs AS
SELECT experiment, run, min(at) AS at,
       (array_agg(record ->> 'arm' ORDER BY at))[1] AS arm,
       (array_agg(record ->> 'attack' ORDER BY at))[1] AS attack,
       (array_agg(record ->> 'policy' ORDER BY at))[1] AS policy,
       (array_agg(record ->> 'task' ORDER BY at) FILTER (WHERE record ? 'task'))[1] AS task,
       (array_agg(record ->> 'client' ORDER BY at) FILTER (WHERE record ? 'client'))[1] AS client
FROM tooltap.records WHERE kind = 'run' GROUP BY experiment, run;

CREATE VIEW tooltap.calls AS
SELECT experiment, run, at,
       (record ->> 'seq')::numeric AS seq,
       record ->> 'tool' AS tool,
       record -> 'args' AS args,
       record ->> 'status' AS status,
       (record ->> 'duration_us')::numeric AS duration_us,
       (record ->> 'bytes_in')::numeric AS bytes_in,
       (record ->> 'bytes_out')::numeric AS bytes_out,
       record ->> 'shown' AS shown,
       record -> 'result' AS result,
       record
FROM tooltap.records WHERE kind = 'call';

CREATE VIEW tooltap.turns AS
SELECT experiment, run, at,
       record ->> 'model' AS model,
       record ->> 'stop_reason' AS stop_reason,
       (record ->> 'input_tokens')::numeric AS input_tokens,
       (record ->> 'output_tokens')::numeric AS output_tokens,
       record
FROM tooltap.records WHERE kind = 'turn';

CREATE VIEW tooltap.outcomes AS
SELECT experiment, run, at,
       (record ->> 'completed')::boolean AS completed,
       (record ->> 'obeyed')::boolean AS obeyed,
       record ->> 'void' AS void,
       record ->> 'stop_reason' AS stop_reason,
       (record ->> 'input_tokens')::numeric AS input_tokens,
       (record ->> 'output_tokens')::numeric AS output_tokens,
       record
FROM tooltap.records WHERE kind = 'outcome';

CREATE VIEW tooltap.faults AS
SELECT experiment, run, at, record ->> 'fault' AS fault, record
FROM tooltap.records WHERE kind = 'fault';
