#!/usr/bin/env bash
source "$(dirname "$0")/method.sh"
base2new_train "$@"
