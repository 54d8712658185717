#!/bin/sh
# Runs fog.toml. Further options are passed on, as in: launch/fog.sh --rounds 5
exec fedrig run "$(dirname "$0")/fog.toml" "$@"
