#!/usr/bin/env bash
source "$(dirname "$0")/method.sh"
xd_train "$@"
