#!/bin/sh
# Runs mesh.toml. Further options are passed on, as in: launch/mesh.sh --rounds 5
exec fedrig run "$(dirname "$0")/mesh.toml" "$@"
