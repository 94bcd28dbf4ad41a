"""Times a turn with its prompt, a cached load and a search, on a subscription to a running server."""

import argparse
import asyncio
import math
import statistics
import time
from collections.abc import Awaitable, Callable

import skilldesk

# The first rounds fetch instructions and fill the caches, and are not counted.
WARM_UP = 10


def report(form: str, name: str, seconds: list[float]) -> None:
    counted = sorted(seconds[WARM_UP:])
    median, p99 = statistics.median(counted), counted[math.ceil(0.99 * len(counted)) - 1]
    print(f"{form:<9} {name:<16} median {median * 1000:7.3f} ms   p99 {p99 * 1000:7.3f} ms")


def blocking(skills: skilldesk.Subscription, skill: str, words: str, rounds: int) -> None:
    calls: dict[str, Callable[[], object]] = {
        "turn and prompt": lambda: skills.turn().prompt(),
        "cached load": lambda: skills.load(skill),
        "search": lambda: skills.search(words),
    }
    for name, call in calls.items():
        seconds = []
        for _ in range(WARM_UP + rounds):
            began = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - began)
        report("blocking", name, seconds)


async def awaited(desk: skilldesk.AsyncDesk, skill: str, words: str, rounds: int) -> None:
    async with desk.subscribe() as skills:

        async def prompt() -> str:
            return await (await skills.turn()).prompt()

        calls: dict[str, Callable[[], Awaitable[object]]] = {
            "turn and prompt": prompt,
            "cached load": lambda: skills.load(skill),
            "search": lambda: skills.search(words),
        }
        for name, call in calls.items():
            seconds = []
            for _ in range(WARM_UP + rounds):
                began = time.perf_counter()
                await call()
                seconds.append(time.perf_counter() - began)
            report("asyncio", name, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", help="by default $SKILLDESK_SERVER")
    parser.add_argument("--desk", required=True)
    parser.add_argument("--skill", help="the skill to load; by default the one in the middle of the catalog")
    parser.add_argument("--words", default="check the risk of an order", help="what to search for")
    parser.add_argument("--rounds", type=int, default=1000)
    given = parser.parse_args()
    with skilldesk.Client(given.server).desk(given.desk).subscribe() as skills:
        entries = skills.catalog().skills
        if not entries or given.rounds < 1:
            parser.error("it takes a desk with a usable skill, and at least one round")
        skill = given.skill or entries[len(entries) // 2].name
        print(f"{len(entries)} skills, {given.rounds} rounds, loading {skill}")
        blocking(skills, skill, given.words, given.rounds)
    asyncio.run(awaited(skilldesk.AsyncClient(given.server).desk(given.desk), skill, given.words, given.rounds))


if __name__ == "__main__":
    main()
