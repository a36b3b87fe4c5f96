wsgi_app = "shop:create_app()"
bind = "127.0.0.1:8000"
worker_class = "gevent"
workers = 2  # one for each core; each opens up to MCP_DATABASE_POOL_SIZE connections
graceful_timeout = 30  # as long as a tool may take, so that a reload lets calls finish
