#!/bin/sh
# From one desk's traces to a skill on every desk. It needs a coordinator with a new store and no tokens.
set -eu
cd "$(dirname "$0")"
skill=get-quote-check-limit-stage-order

skilldesk traces add traces.jsonl --desk fx
skilldesk traces mine --desk fx
proposal=$(skilldesk traces mine --desk fx --propose --json | sed 's/.*"proposal":\([0-9]*\).*/\1/')

skilldesk review show "$proposal"
skilldesk review approve "$proposal" --reason 'It checks the limit first.'
skilldesk run $skill --desk fx --tools tools.json --arg pair=AUDUSD --arg lots=3

skilldesk promote $skill --desk fx --reason 'Every desk should do this.'
skilldesk run $skill --desk rates --tools tools.json --arg pair=USDCHF --arg lots=1
skilldesk usage --skill $skill
