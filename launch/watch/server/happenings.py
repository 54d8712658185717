"""The entries of `events.jsonl` as the page lists them."""

import json
from collections import Counter
from collections.abc import Callable, Sequence

from fedrig.coordinator.report.format import count_of, listing
from fedrig.coordinator.results.files import LogEntry

MOST_SHOWN = 200
MEMBERSHIP = ("joined", "left", "lost", "rejoined", "places kept", "resumed", "failed")
_BAD = ("lost", "failed", "fault", "deadline", "discarded", "state lost")
_ROUTINE = ("buffer", "measured", "pso", "krum", "augmented")  # too many, and events.jsonl has them


def happenings(
    events: Sequence[LogEntry], who: Callable[[str], str], only_membership: bool
) -> list[dict[str, object]]:
    """The newest first. `who` turns a node's name into what it is shown as.

    Of the elections only the last is listed, or they would bury the faults.
    """
    found: list[dict[str, object]] = []
    starts = {0, *(entry["round"] for entry in events if entry["event"] == "resumed")}
    elections = [entry for entry in events if entry["event"] == "election"]
    wins = Counter(str(entry.get("elected")) for entry in elections)
    for entry in reversed(events):
        kind = entry["event"]
        # Who joins before the first round, or the first after a resume, is no latecomer.
        is_start = kind in ("joined", "left") and entry["round"] in starts
        is_routine = kind in _ROUTINE or (kind == "election" and entry is not elections[-1])
        if not (is_start or is_routine or (only_membership and kind not in MEMBERSHIP)):
            text = _sentence(entry, who)
            if kind == "election":
                text += (
                    f" So far: {listing([f'{n} ×{times}' for n, times in wins.most_common()], 6)}."
                )
            found.append({"round": entry["round"], "text": text[:300], "is_bad": kind in _BAD})
            if len(found) == MOST_SHOWN:
                break
    return found


def _sentence(entry: LogEntry, who: Callable[[str], str]) -> str:
    node = who(str(entry.get("node", "")))
    match entry:
        case {"event": "joined" | "rejoined" as verb}:
            return f"{node} {verb}."
        case {"event": "left" | "lost" as verb, "reason": reason}:
            return f"{node} {'left' if verb == 'left' else 'was lost'}: {reason}."
        case {"event": "places kept", "places": list(places)}:
            return f"Kept for latecomers: {count_of(len(places), 'place')}."
        case {"event": "election", "elected": str(elected)}:
            return f"{who(elected)} was elected to make the global model."
        case {"event": "deadline", "missing": list(missing)}:
            return f"{node} stopped waiting for {listing([who(str(n)) for n in missing], 5)}."
        case {"event": "discarded", "sender": str(sender), "reason": reason}:
            return f"{node} discarded a message from {who(sender)}: {reason}."
        case {"event": "fault", "do": do, "phase": phase}:
            return f"Staged fault on {node}: {do}, in its {phase} phase."
        case {"event": "resumed"}:
            return "The run was resumed."
        case {"event": "failed", "reason": reason}:
            return f"The run stopped. {reason}"
    rest = {k: v for k, v in entry.items() if k not in ("seconds", "round", "event", "node")}
    return f"{node}: {entry['event']} {json.dumps(rest, ensure_ascii=False) if rest else ''}"
