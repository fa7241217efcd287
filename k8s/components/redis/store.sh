#!/bin/sh
# The store's container, for Kubernetes and Compose alike. The working directory is its volume.
#
#   store.sh serve | ready | backup > FILE | restore < FILE
set -eu

case ${1-} in
serve)
    # A server in append-only mode ignores dump.rdb, but adopts a snapshot named appendonly.aof.
    if [ -e restore.rdb ]; then
        if [ -e appendonlydir ]; then
            mv appendonlydir "$(mktemp -d "replaced-$(date +%Y%m%d-%H%M%S)-XXX")"
        fi
        mv restore.rdb appendonly.aof
    fi
    # On standard input, to keep the password out of the list of processes.
    exec valkey-server - <<CONFIG
appendonly yes
appendfsync always
save ""
maxmemory $STORE_MAXMEMORY
maxmemory-policy noeviction
protected-mode no
requirepass "${REDISCLI_AUTH-}"
CONFIG
    ;;
ready)
    [ "$(valkey-cli ping)" = PONG ]
    ;;
backup | restore)
    file=$(mktemp transfer-XXXXXX)
    trap 'rm -f "$file"' EXIT
    if [ "$1" = backup ]; then
        valkey-cli --rdb "$file" >&2
        cat "$file"
    else
        cat >"$file"
        valkey-check-rdb "$file" >&2 || { echo "That is not a whole backup. Nothing was changed." >&2; exit 1; }
        mv "$file" restore.rdb
        valkey-cli shutdown # the container is started again
    fi
    ;;
*)
    echo "Usage: store.sh serve | ready | backup > FILE | restore < FILE" >&2
    exit 2
    ;;
esac
