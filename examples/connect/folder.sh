#!/bin/sh
# Keeps a folder of skills for a host that reads them from disk, and shows a change arriving in it.
#
#   skilldesk serve --workspace examples/workspace &
#   examples/connect/folder.sh
#
# SKILLDESK_SERVER names the server, if it is not at the default address.
set -eu
export SKILLDESK_DESK=folder-example
scratch=$(mktemp -d)
skills=$scratch/skills
sync=
trap 'test -z "$sync" || { kill "$sync"; wait "$sync"; }; rm -rf "$scratch"' EXIT

echo "== One pass"
skilldesk sync "$skills" --once --no-cache
ls "$skills"

echo "== A skill's script keeps its execute bit"
"$skills/pre-trade-checks/scripts/notional.sh" 5 100

echo "== Left running, it follows the catalog"
# A revocation waits for a folder that holds the skill, even a deleted one, so this sync empties it when it stops.
skilldesk sync "$skills" --no-cache --remove-on-exit &
sync=$!
skilldesk overlay set hedge --note 'At most 5 lots.'
tries=0
until grep 'At most 5 lots.' "$skills/hedge/SKILL.md"; do
  tries=$((tries + 1))
  test "$tries" -lt 600 || { echo "the note did not arrive" >&2; exit 1; }
  sleep 0.1
done
skilldesk overlay clear hedge
