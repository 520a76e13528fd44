# shellcheck shell=bash
# Sourced by every set-up script. Messages go to stderr, so that stdout can carry results.

set -euo pipefail

setup=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cd "$setup/../.."
PATH=$PATH:/usr/sbin:/sbin

log_step() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

has_command() {
    command -v "$1" >/dev/null
}

run_as_root() {
    if ((EUID == 0)); then
        "$@"
    elif has_command sudo; then
        sudo "$@"
    else
        die "'$1' needs root and sudo is not installed; run this again as root"
    fi
}

# wait_until SECONDS COMMAND...
wait_until() {
    local deadline=$((SECONDS + $1))
    until "${@:2}" &>/dev/null; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}
