#!/usr/bin/env bash
# usage: bash scripts/test.sh [PYTEST ARGUMENT]...
source "$(dirname "$0")/lib/environment.sh"

[ -n "${PYTHON:-}" ] || use_checkout_environment dev
cd "$CHECKOUT"
# -P keeps trainers/ and datasets/ from being importable under those names.
"$PYTHON" -P -m pytest "$@"
