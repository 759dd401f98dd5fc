#!/bin/sh
# Starts the gateway from an unpacked bundle. Its argument is the shop's folder.
set -eu
program="$(dirname "$0")/countersign"
folder="${1:?name the folder for gateway.toml and the ledger}"
# A host passes the setting's default on as it is written, with its variable unexpanded.
# shellcheck disable=SC2016,SC2088
case "$folder" in
    '${HOME}'/* | '~/'*) folder="${HOME:?}/${folder#*/}" ;;
esac

# Claude Desktop can drop the execute bit, and passes on a short PATH.
[ -x "$program" ] || chmod u+x "$program"
PATH="$PATH:/opt/homebrew/bin:/usr/local/bin:${HOME:-}/.volta/bin"
for bin in "${HOME:-}"/.nvm/versions/node/v[2-9][0-9]*/bin; do
    PATH="$PATH:$bin"
done
export PATH

[ -e "$folder/gateway.toml" ] || "$program" init "$folder" >&2 </dev/null
exec "$program" --config "$folder/gateway.toml" serve --no-shell
