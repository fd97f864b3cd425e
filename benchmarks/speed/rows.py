"""The table."""

from typing import NamedTuple

HEADER = "| Work | Ours | Peer or baseline | Ratio | Target | Met | Method |\n" + "|---" * 7 + "|"


class Row(NamedTuple):
    work: str
    ours: str
    baseline: str = ""
    ratio: float | None = None
    target: str = ""
    met: bool | None = None
    method: str = ""

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}"
        met = {True: "yes", False: "**no**", None: ""}[self.met]
        return f"| {' | '.join([self.work, self.ours, self.baseline, ratio, self.target, met, self.method])} |"


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


def faster(work: str, ours: float, peer: float | None, times: float, method: str) -> Row:
    row = Row(work, duration(ours), target=f"{times:g} times as fast", method=method)
    return row._replace(baseline=duration(peer), ratio=peer / ours, met=peer / ours >= times) if peer else row


def within(work: str, ours: float, baseline: float | None, times: float, method: str) -> Row:
    row = Row(work, duration(ours), target=f"At most {times:g} times", method=method)
    if not baseline:
        return row
    return row._replace(baseline=duration(baseline), ratio=ours / baseline, met=ours <= times * baseline)


def under(work: str, ours: float, seconds: float, method: str) -> Row:
    return Row(work, duration(ours), target=f"Under {seconds:g} s", met=ours < seconds, method=method)
