#!/bin/sh
# Runs the tests. Arguments go to "go test".
cd "$(dirname "$0")" || exit
command -v redis-server >/dev/null ||
	echo "redis-server is not installed: skipping the tests of shared buckets."
exec go test "$@" ./...
