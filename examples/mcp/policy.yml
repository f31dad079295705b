# A policy for a server with file and shell tools. The first rule that matches decides.
#
#   spanreel mcp wrap --policy examples/mcp/policy.yml -- YOUR_SERVER_COMMAND

default: deny
mode: enforce # `record` lets everything through, and notes what would have been denied.

rules:
  - name: no secrets
    action: deny
    arguments:
      "*": ["*/.ssh/*", "*/.env", "*/.env.*"]
    reason: Files that hold credentials are off limits.

  - name: reading
    action: allow
    tool: ["read_*", "list_*", "search_*"]

  - name: writing in the project
    action: allow
    tool: [write_file, edit_file]
    arguments:
      path: "/srv/project/*"

  - name: harmless commands
    action: allow
    tool: run_command
    arguments:
      command: {regex: "git (status|diff|log)|pytest( -q)?"}
