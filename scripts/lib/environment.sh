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

# use_checkout_environment [EXTRAS]: make .venv, or bring it up to date with pyproject.toml.
use_checkout_environment() {
    local venv=$CHECKOUT/.venv extras=${1:-}
    local installed=$venv/installed-$extras.toml
    PYTHON=$venv/bin/python
    if ! cmp -s "$CHECKOUT/pyproject.toml" "$installed"; then
        if [ ! -x "$venv/bin/pip" ]; then
            # Every extra has a build for this version, which a later one may lack.
            local base=python$(<"$CHECKOUT/.python-version")
            is_recent "$base" || base=python3
            is_recent "$base" || fail "python3 must be 3.14 or newer."
            "$base" -m venv "$venv"
        fi
        is_recent "$PYTHON" || fail "$venv was made with a Python older than 3.14. Delete it, and run this again."
        echo "Installing domainclip into $venv" >&2
        "$PYTHON" -m pip install --editable "$CHECKOUT${extras:+[$extras]}" >&2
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
