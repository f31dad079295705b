#!/bin/sh
# Replays every session in a folder against an A2A agent. It needs no Spanreel server.
#
#   replay.sh AGENT_URL [SESSIONS_FOLDER] [JUNIT_FILE]
#
# Each file is KEY.json, made with `spanreel sessions export KEY --output KEY.json`.
# If the agent needs a credential, put it in AGENT_CREDENTIAL.
# Exits 2 if a replay did not complete, else 1 if an answer differs, else 0.
set -eu

here=$(dirname "$0")
agent_url=${1:?Give the base URL of the agent.}
sessions=${2:-$here/sessions}
report=${3:-replay.xml}

unset SPANREEL_URL SPANREEL_API_KEY
SPANREEL_DATA_DIR=$(mktemp -d)
trap 'rm -rf "$SPANREEL_DATA_DIR"' EXIT
export SPANREEL_DATA_DIR SPANREEL_CONFIG="$here/spanreel.yml" SPANREEL_PROJECT=ci

spanreel replay import "$sessions"/*.json
spanreel policy set --export
spanreel agents add candidate "$agent_url" --enable ${AGENT_CREDENTIAL:+--credential-env AGENT_CREDENTIAL}

set --
for file in "$sessions"/*.json; do
    set -- "$@" "$(basename "$file" .json)"
done
spanreel replay session --agent candidate --confirm-real-person-content-export --junit "$report" -- "$@"
