# Functions that install what is missing, for tests/run and tests/benchmarks/run.

# Outside the checkout: as root, PostgreSQL runs as `nobody`, who may not be able to read that.
TOOLS=${FLASK_MCP_TEST_TOOLS:-/var/tmp/flask-mcp-tools-$(id -u)}
mkdir -p "$TOOLS"
[ -O "$TOOLS" ] || { echo "$TOOLS is not yours. Set FLASK_MCP_TEST_TOOLS." >&2; exit 1; }
export PATH="$PATH:/usr/sbin"
unset PYTHONDONTWRITEBYTECODE  # The tests start many interpreters.

install_python() {  # VENV REQUIREMENTS...
    local venv=$1
    shift
    [ -x "$venv/bin/uv" ] || { python3 -m venv "$venv" && "$venv/bin/pip" install --quiet uv; }
    "$venv/bin/uv" pip install --quiet --compile-bytecode --python "$venv/bin/python" "$@"
}

apt_install() {
    local sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

install_debian() {  # COMMAND:PACKAGE...
    local each missing=()
    for each; do command -v "${each%:*}" >/dev/null || missing+=("${each#*:}"); done
    [ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"
}

install_mod_wsgi() {
    [ -e /usr/lib/apache2/modules/mod_wsgi.so ] || apt_install libapache2-mod-wsgi-py3
    # mod_wsgi embeds the system's Python, which needs packages of its own.
    export MOD_WSGI_PACKAGES=$TOOLS/mod-wsgi
    .venv/bin/uv pip install --quiet --python /usr/bin/python3 --target "$MOD_WSGI_PACKAGES" \
        --reinstall-package flask-mcp '.[limits]' flask-compress
}

conda_install() {  # FOLDER PACKAGES...
    local conda folder=$1
    shift
    conda=$(type -P micromamba || type -P mamba || type -P conda) || return 1
    "$conda" create --yes --quiet --prefix "$folder" --override-channels -c conda-forge "$@" >/dev/null
}

find_postgres() {
    local bin
    for bin in "${POSTGRES_BIN:-}" "$TOOLS/postgres/bin" /usr/lib/postgresql/*/bin; do
        if [ -x "$bin/initdb" ] && [ -e "$("$bin/pg_config" --sharedir)/extension/vector.control" ]; then
            export POSTGRES_BIN=$bin
            return
        fi
    done
    return 1
}

install_postgres() {
    find_postgres && return
    if ! conda_install "$TOOLS/postgres" postgresql pgvector; then
        apt_install postgresql
        apt_install "postgresql-$(ls /usr/lib/postgresql | sort -n | tail -n 1)-pgvector" || true
    fi
    find_postgres && return
    echo "The tests need PostgreSQL with pgvector, which this system does not package." >&2
    echo "Install micromamba, so that it can come from conda-forge, or set POSTGRES_BIN." >&2
    return 1
}

install_node_clients() {
    install_debian npm:npm
    export NODE_MODULES=$TOOLS/node/node_modules
    cmp -s tests/clients/package.json "$TOOLS/node/installed.json" && return
    mkdir -p "$TOOLS/node"
    cp tests/clients/package.json "$TOOLS/node/"
    npm install --silent --prefix "$TOOLS/node"
    cp tests/clients/package.json "$TOOLS/node/installed.json"
}

choose_pythons() {
    local python found
    found=$(for python in $(type -aP python3 python3.{11..20}) "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin/python3; do
        "$python" -c 'import sys; sys.version_info < (3, 11) or print("%d.%d.%d" % sys.version_info[:3], sys.executable)' 2>/dev/null || true
    done | sort -V | cut -d' ' -f2-)
    export OLDEST_PYTHON=$(head -n 1 <<<"$found") NEWEST_PYTHON=$(tail -n 1 <<<"$found")
}
