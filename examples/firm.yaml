# A set-up for examples/workspace: skilldesk apply examples/firm.yaml
firm:
  declared-desks-only: true
groups:
  macro:
    deny: [tag:equities]
desks:
  equities:
    deny: [package:rates]
  rates:
    group: macro
  fx:
    group: macro
    overlays:
      hedge: {note: At most 5 lots.}
