#!/bin/sh
# Installs the peers into .venv-peers/NAME, for each NAME given or else for all three. Safe to repeat.
set -eu
cd "$(dirname "$0")"
[ $# -gt 0 ] || set -- main mlserver d3rlpy

for name in "$@"; do
    requirements="requirements-$name.txt"
    environment="../../.venv-peers/$name"
    [ -f "$requirements" ] || { echo "there is no $requirements" >&2; exit 2; }
    python=${PYTHON:-python$(cat ../../.python-version)}
    # MLServer runs on no Python after 3.12.
    [ "$name" != mlserver ] || python=${MLSERVER_PYTHON:-python3.12}
    [ -x "$environment/bin/pip" ] || "$python" -m venv "$environment"
    # First and alone, so that no peer's looser range makes pip fetch another build of it.
    if torch=$(grep '^torch==' "$requirements"); then
        "$environment/bin/pip" install --quiet "$torch"
    fi
    "$environment/bin/pip" install --quiet --requirement "$requirements"
    echo "$name is ready"
done
