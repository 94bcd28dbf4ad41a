"""One turn of an agent, with the model's part played by a script.

skilldesk serve --workspace examples/workspace &
pip install ./clients/python
python examples/connect/agent.py
"""

import skilldesk

# What a model might call when the trader says that exposure is past the limit.
MODEL_CALLS = [("search_skills", {"query": "exposure past the risk limit"}), ("load_skill", {"name": "hedge"})]


def main() -> None:
    # The server's address comes from SKILLDESK_SERVER, and a token from SKILLDESK_TOKEN.
    with skilldesk.Client().desk("fx").subscribe() as skills:
        toolbox = skilldesk.Toolbox()
        turn = skills.turn()

        # These two go into the request to the model.
        print(turn.prompt(budget=8000))
        print("Tools:", ", ".join(spec.name for spec in toolbox.specs(turn)))

        # The text of each result goes back to it.
        for name, arguments in MODEL_CALLS:
            print(f"\n> {name} {arguments}")
            print(toolbox.call(turn, name, arguments).text)


if __name__ == "__main__":
    main()
