"""The scripts that `skilldesk completions` prints."""

import subprocess

import pytest

# Calls whichever function the script has registered, as bash does at a Tab.
TAB = """
set -e
source <("$SKILLDESK_BINARY" completions bash)
[[ $(complete -p skilldesk) =~ -F\\ ([^ ]+) ]]
COMP_WORDS=(skilldesk "$@") COMP_CWORD=$#
"${BASH_REMATCH[1]}" skilldesk "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("hist", "history"), ("agent put", "put-file"), ("revoke --wa", "--wait"), ("overlay set --no", "--note")],
)
def test_bash_completes_commands_and_flags(unstarted, typed, offered):
    command = ["bash", "--norc", "-c", TAB, "bash", *typed.split()]
    done = subprocess.run(command, env=unstarted.env, capture_output=True, text=True, check=False)
    assert (done.stdout.split(), done.stderr) == ([offered], "")


@pytest.mark.parametrize(("shell", "registers"), [("zsh", "#compdef skilldesk"), ("fish", "complete -c skilldesk")])
def test_other_shells_get_a_script_of_their_own(unstarted, shell, registers):
    script = unstarted.run("completions", shell)
    assert registers in script
    assert "put-file" in script
    assert "request-id" in script
