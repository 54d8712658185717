#!/bin/sh
# Runs star.toml. Further options are passed on, as in: launch/star.sh --rounds 5
exec fedrig run "$(dirname "$0")/star.toml" "$@"
