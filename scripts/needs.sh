# shellcheck shell=bash
# Sourced by the other scripts: each need_* function installs one thing if it is missing.

have() { command -v "$1" >/dev/null; }

die() {
    echo "$*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# provide WHAT APT_PACKAGES DNF_PACKAGES BREW_PACKAGES
# Talks on stderr only, since stdout belongs to whatever the calling script runs.
# shellcheck disable=SC2086 # each argument is a list of words
provide() {
    if have apt-get; then
        echo "$1 is missing: installing $2 with apt-get"
        # A broken third-party source must not stop an install that does not need it.
        as_root apt-get update -qq || true
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $2
    elif have dnf; then
        echo "$1 is missing: installing $3 with dnf"
        as_root dnf install -y $3
    elif have brew && [ -n "$4" ]; then
        echo "$1 is missing: installing $4 with brew"
        brew install $4
    else
        die "$1 is missing, and there is no apt-get, dnf or brew to install it: please install it"
    fi
} >&2

# pack DIRECTORY PROGRAM...: copies programs and their libraries into the root of an image.
pack() {
    {
        printf '%s\n' "${@:2}"
        ldd "${@:2}" | grep -o '/[^ ]* (' | cut -d' ' -f1
    } | sort -u | xargs -d '\n' cp --dereference --parents --target-directory "$1"
    chmod -R a+rX "$1"
}

need_rust() {
    have cargo || die "Rust is missing: get it from https://rustup.rs"
    have cc || provide "A C compiler" "gcc libc6-dev" gcc ""
}

need_server() {
    [ -n "${REDFENCE_SERVER:-}" ] || have redis-server || have valkey-server ||
        provide "A Redis server" redis-server valkey redis
}

# Clock steps are tested on Linux only.
need_faketime() {
    [ "$(uname)" = Linux ] || return 0
    for lib in "/usr/lib/$(uname -m)-linux-gnu" /usr/lib64 /usr/lib /usr/local/lib; do
        [ -e "$lib/faketime/libfaketimeMT.so.1" ] && return 0
    done
    provide libfaketime libfaketime libfaketime ""
}

# The tests start a server of their own, so only the programs are needed.
need_postgres() {
    have initdb && have psql && return 0
    for bin in /usr/lib/postgresql/*/bin; do
        [ -x "$bin/initdb" ] && [ -x "$bin/psql" ] && return 0
    done
    if have brew && ! have apt-get && ! have dnf; then
        # Homebrew keeps its PostgreSQL off the PATH.
        PATH="$(brew --prefix postgresql@17)/bin:$PATH"
        have initdb && return 0
    fi
    provide PostgreSQL "postgresql postgresql-client" "postgresql-server postgresql" postgresql@17
}
