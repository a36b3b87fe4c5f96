-- Version 1 of the call log, on SQLite.
CREATE TABLE flask_mcp_versions (component text NOT NULL, version integer NOT NULL, PRIMARY KEY (component, version));
INSERT INTO flask_mcp_versions VALUES ('call_log', 1);
CREATE TABLE flask_mcp_calls (
    id text PRIMARY KEY,
    finished_at double precision NOT NULL,
    server text NOT NULL,
    toolkit text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    tenant text NOT NULL,
    user_id text NOT NULL,
    outcome text NOT NULL,
    duration_ms double precision NOT NULL,
    origin text NOT NULL,
    session_id text NOT NULL,
    request_id text NOT NULL,
    arguments text NOT NULL,
    lines text NOT NULL
);
CREATE INDEX flask_mcp_calls_time ON flask_mcp_calls (finished_at, id);
CREATE INDEX flask_mcp_calls_user ON flask_mcp_calls (user_id, finished_at);
INSERT INTO flask_mcp_calls VALUES (
    '18f7a3c2b1d04e00a1b2c3d4e5f6', 1799072000.5, 'test', 'app', 'tool', 'pay', 'acme', '7', 'ok', 3.2,
    'http', '', '1', '{"amount":5}', '[{"level":"INFO","message":"paid","fields":{"left":2}}]'
);
