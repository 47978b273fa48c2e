#!/usr/bin/env bash
source "$(dirname "$0")/../lib/environment.sh"
sweep otat/table3 "$@"
