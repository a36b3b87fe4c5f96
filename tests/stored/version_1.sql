-- A vault and an idempotency record of format version 1. Never edit this: add a file.
BEGIN TRANSACTION;
CREATE TABLE flask_mcp_idempotency (
        key text PRIMARY KEY,
        arguments text NOT NULL,
        result blob,
        expires_at double precision NOT NULL
    );
INSERT INTO "flask_mcp_idempotency" VALUES('44c857f553f86813d219a91e5747bf0230e15bc9bff44a9b634f5e8ff846b465','90ded1820e9f1fe3f2da3ebd725328c78cb44d9a6977d785d6e2e221bb091b7c',X'7B22636F6E74656E74223A5B7B2274797065223A2274657874222C2274657874223A2270616964227D5D7D',1.17989108434771423341e+10);
CREATE TABLE flask_mcp_secrets (
        toolkit text NOT NULL,
        name text NOT NULL,
        tenant text NOT NULL,
        user_id text NOT NULL,
        ciphertext text NOT NULL,
        PRIMARY KEY (toolkit, name, tenant, user_id)
    );
INSERT INTO "flask_mcp_secrets" VALUES('app','KEY','acme','','v1:OcQ9qLy+Fv+pCgbvwFVsql/2fjFugFtoyFu3+mZr3sI=');
CREATE TABLE flask_mcp_versions (component text NOT NULL, version integer NOT NULL, PRIMARY KEY (component, version));
INSERT INTO "flask_mcp_versions" VALUES('core',1);
CREATE INDEX flask_mcp_secrets_owner ON flask_mcp_secrets (toolkit, tenant, user_id);
CREATE INDEX flask_mcp_idempotency_expiry ON flask_mcp_idempotency (expires_at);
COMMIT;
