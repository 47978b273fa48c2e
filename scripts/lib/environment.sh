# Sets PYTHON to an interpreter that has domainclip, so that nobody has to activate an environment.
set -euo pipefail

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

fail() {
    echo "$*" >&2
    exit 2
}

is_recent() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null
}

# The version in .python-version comes first, because every extra has a build for it.
recent_python() {
    local name
    for name in "python$(<"$CHECKOUT/.python-version")" python3 python3.15; do
        if is_recent "$name"; then
            echo "$name"
            return
        fi
    done
    fail "domainclip needs Python 3.14 or newer on PATH."
}

# use_checkout_environment [EXTRAS]: make .venv, or bring it up to date with pyproject.toml.
use_checkout_environment() {
    local venv=$CHECKOUT/.venv extras=${1:-} base
    local installed=$venv/installed-$extras.toml
    PYTHON=$venv/bin/python
    if ! cmp -s "$CHECKOUT/pyproject.toml" "$installed"; then
        if [ ! -x "$venv/bin/pip" ]; then
            base=$(recent_python)
            "$base" -m venv "$venv"
        fi
        is_recent "$PYTHON" || fail "$venv was made with a Python older than 3.14. Delete it, and run this again."
        echo "Installing domainclip into $venv" >&2
        "$PYTHON" -m pip install --editable "$CHECKOUT${extras:+[$extras]}" >&2 ||
            fail "The installation failed. If a library has no build for $("$PYTHON" -V), install Python" \
                "$(<"$CHECKOUT/.python-version"), delete $venv, and run this again."
        cp "$CHECKOUT/pyproject.toml" "$installed"
    fi
}

# In this order: $PYTHON, the checkout's .venv, the python3 on PATH if it has domainclip, a new .venv.
find_environment() {
    [ -z "${PYTHON:-}" ] || return 0
    if [ ! -d "$CHECKOUT/.venv" ] && python3 -c 'import domainclip' 2>/dev/null; then
        PYTHON=python3
    else
        use_checkout_environment
    fi
}

# experiment PROTOCOL TRAINER CONFIG [ARGUMENT]...: one run. $CFG takes the place of CONFIG.
experiment() {
    find_environment
    "$PYTHON" -P -m domainclip.commands.script "$1" "$2" "${CFG:-$3}" "${@:4}"
}

# sweep GRID [ARGUMENT]...: the runs behind a table or a figure, and then the table or the figure.
sweep() {
    find_environment
    "$PYTHON" -P -m domainclip sweep --root "${DATA:-data}" --output-dir "${OUTPUT:-output}" \
        ${LSDM:+--encoder "$LSDM"} ${BACKBONE:+--backbone "$BACKBONE"} "$@"
}
