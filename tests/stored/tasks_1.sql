-- Version 1 of the tasks, on SQLite.
CREATE TABLE flask_mcp_versions (component text NOT NULL, version integer NOT NULL, PRIMARY KEY (component, version));
INSERT INTO flask_mcp_versions VALUES ('tasks', 1);
CREATE TABLE flask_mcp_tasks (
    id text PRIMARY KEY,
    server text NOT NULL,
    tenant text NOT NULL,
    user_id text NOT NULL,
    name text NOT NULL,
    status text NOT NULL,
    attempt integer NOT NULL,
    tries integer NOT NULL,
    created_at double precision NOT NULL,
    updated_at double precision NOT NULL,
    expires_at double precision NOT NULL,
    questions text NOT NULL,
    ending text NOT NULL,
    request text NOT NULL,
    answers text NOT NULL
);
CREATE TABLE flask_mcp_task_leases (
    id text PRIMARY KEY,
    server text NOT NULL,
    due_at double precision NOT NULL,
    sent_at double precision NOT NULL,
    progress text NOT NULL
);
CREATE INDEX flask_mcp_tasks_expiry ON flask_mcp_tasks (expires_at);
CREATE INDEX flask_mcp_tasks_open ON flask_mcp_tasks (user_id, tenant) WHERE status IN ('working', 'input_required');
CREATE INDEX flask_mcp_task_leases_due ON flask_mcp_task_leases (server, due_at);
INSERT INTO flask_mcp_tasks VALUES (
    'done', 'test', 'acme', '7', 'double', 'completed', 1, 1, 1799072000, 1799072001, 4e9, '{}',
    '{"content":[{"type":"text","text":"kept"}]}', '{}', '{}'
), (
    'queued', 'test', 'acme', '7', 'double', 'working', 0, 0, 1799072000, 1799072000, 4e9, '{}', '',
    '{"http":{"SCRIPT_NAME":"","PATH_INFO":"/mcp","SERVER_NAME":"localhost","SERVER_PORT":"80",
        "wsgi.url_scheme":"http","HTTP_HOST":"localhost"},
      "capabilities":{"elicitation":{}},"arguments":{"n":21},"params":{"_meta":{}},
      "owner":{"identity":["acme","7"],"plain":["acme",7],"login_id":"7","scopes":["a"],"own_scopes":["a"]}}',
    '{}'
);
INSERT INTO flask_mcp_task_leases VALUES ('queued', 'test', 0, 0, '');
