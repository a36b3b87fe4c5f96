-- A client, a grant and a personal token of format version 1. Never edit this: add a file.
BEGIN TRANSACTION;
CREATE TABLE flask_mcp_oauth_clients (
        server text NOT NULL,
        id text NOT NULL,
        source text NOT NULL,
        name text NOT NULL,
        redirect_uris text NOT NULL,
        secret_hash text,
        fresh_until double precision NOT NULL,
        newcomer text,
        created_at double precision NOT NULL,
        expires_at double precision,
        PRIMARY KEY (server, id)
    );
INSERT INTO "flask_mcp_oauth_clients" VALUES('mcp','stored','command','Stored','["https://agent.example/done"]','2b589c367b7fdfcbbf9e9ee916b6840697d7f2fa79f52d75a6bf529cdf7eda28',0.0,NULL,1.79907297357455778124e+09,NULL);
CREATE TABLE flask_mcp_oauth_grants (
        id text PRIMARY KEY,
        server text NOT NULL,
        resource text,
        client_id text,
        name text NOT NULL,
        scopes text NOT NULL,
        read_only integer NOT NULL,
        created_at double precision NOT NULL,
        last_used_at double precision,
        expires_at double precision,
        user_id text NOT NULL,
        tenant text NOT NULL,
        login_id text,
        is_plain integer NOT NULL
    );
INSERT INTO "flask_mcp_oauth_grants" VALUES('729af54a69a4ba82','mcp','http://localhost/mcp','stored','Stored','read write',0,1.79907297359080171582e+09,1.79907297359452819822e+09,1.17990729735945281981e+10,'ann','','ann:0',0);
INSERT INTO "flask_mcp_oauth_grants" VALUES('e53f62460f353eb9','mcp',NULL,NULL,'Made in a shell','read write',1,1.79907297359909319877e+09,NULL,NULL,'ann','','ann:0',0);
CREATE TABLE flask_mcp_oauth_tokens (
        hash text PRIMARY KEY,
        grant_id text NOT NULL,
        scopes text NOT NULL,
        redirect_uri text,
        code_challenge text,
        used_at double precision,
        expires_at double precision
    );
INSERT INTO "flask_mcp_oauth_tokens" VALUES('e7b9cafcc7e842d8bc37ab10192f7bcce643d7ecfa042ee1d1eadc555da4f35a','729af54a69a4ba82','read write','https://agent.example/done','7w_YNF9DSfIdPf_pRjSq646_kPr-2-o9NAl16JGghdM',1.79907297359452819822e+09,1.79915937359452819828e+09);
INSERT INTO "flask_mcp_oauth_tokens" VALUES('6450e27f7e15841f179d785b5493eb8f256b71e2cd25b2232382e702c7e801f7','729af54a69a4ba82','read write',NULL,NULL,NULL,1.17990729735945281981e+10);
INSERT INTO "flask_mcp_oauth_tokens" VALUES('218c49660e033537b2492aad56d0642e4ea5c37f63da90d28df79fd2cbe66751','729af54a69a4ba82','read write',NULL,NULL,NULL,1.17990729735945281981e+10);
INSERT INTO "flask_mcp_oauth_tokens" VALUES('1d6bff4919d380313128f7aa0c87b5e137e1b93778db06ecdaca197a2bed325c','e53f62460f353eb9','read write',NULL,NULL,NULL,NULL);
CREATE TABLE flask_mcp_versions (component text NOT NULL, version integer NOT NULL, PRIMARY KEY (component, version));
INSERT INTO "flask_mcp_versions" VALUES('oauth',1);
CREATE INDEX flask_mcp_oauth_newcomers ON flask_mcp_oauth_clients (newcomer, created_at);
CREATE INDEX flask_mcp_oauth_arrivals ON flask_mcp_oauth_clients (created_at) WHERE newcomer IS NOT NULL;
CREATE INDEX flask_mcp_oauth_clients_expiry ON flask_mcp_oauth_clients (expires_at);
CREATE INDEX flask_mcp_oauth_owners ON flask_mcp_oauth_grants (user_id, tenant);
CREATE INDEX flask_mcp_oauth_tokens_grant ON flask_mcp_oauth_tokens (grant_id, expires_at);
COMMIT;
