#!/usr/bin/env bash
# usage: bash scripts/check_gpu.sh [FLAG]... [KEY VALUE]...
source "$(dirname "$0")/lib/environment.sh"

find_environment
"$PYTHON" -P -m domainclip check-gpu "$@"
