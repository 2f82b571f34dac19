"""The requests of bench/drafts.py."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Text:
    user: str
    system: str = ""
    is_open_ended: bool = True  # else the reply may end by itself


QUOTED_FILE = '''\
class Pantry:
    """What is on the shelves, and when it spoils."""

    def __init__(self):
        self.items = {}

    def add(self, name, amount, expires):
        if amount <= 0:
            raise ValueError("the amount must be positive")
        self.items.setdefault(name, []).append((expires, amount))

    def take(self, name, wanted):
        taken = 0
        batches = sorted(self.items.get(name, []))
        while batches and taken < wanted:
            expires, amount = batches.pop(0)
            used = min(amount, wanted - taken)
            taken += used
            if used < amount:
                batches.insert(0, (expires, amount - used))
        self.items[name] = batches
        return taken

    def spoilt(self, today):
        return [name for name, batches in self.items.items() if any(day < today for day, _ in batches)]
'''

TEXTS = {
    "english": Text(
        system="You keep the last inn below a mountain pass. Stay in character, and answer at length.",
        user="I shake the snow from my cloak and sit down by the fire. “The bridge is gone, and my men are two days "
        "behind me. Tell me what happened here, and whether there is another way north.”",
    ),
    "korean": Text(
        system="당신은 고개 아래 마지막 여관의 주인입니다. 역할을 유지하며 길게 대답하세요.",
        user="나는 망토의 눈을 털고 불 옆에 앉는다. “다리는 무너졌고 내 부하들은 이틀 뒤에야 도착하오. "
        "여기서 무슨 일이 있었는지, 북쪽으로 가는 다른 길이 있는지 말해 주시오.”",
    ),
    "japanese": Text(
        system="あなたは峠のふもとにある最後の宿の主人です。役になりきって、長めに答えてください。",
        user="私はマントの雪を払い、火のそばに座る。「橋は落ち、部下たちが着くのは二日後だ。"
        "ここで何があったのか、北へ向かう別の道はあるのか、教えてくれ。」",
    ),
    "chinese": Text(
        system="你是山口下最后一家客栈的主人。请保持角色，详细地回答。",
        user="我抖落斗篷上的雪，在火边坐下。“桥已经断了，我的部下还要两天才能赶到。"
        "告诉我这里发生了什么，还有没有别的路可以去北方。”",
    ),
    "code": Text(
        "Write `parse_duration` in Python. Return the seconds in a string such as '1h30m', and raise ValueError for "
        "a bad one. Add tests."
    ),
    "rewrite": Text(
        f"```python\n{QUOTED_FILE}```\nRewrite this file with `items` renamed to `stock`.", is_open_ended=False
    ),
}
