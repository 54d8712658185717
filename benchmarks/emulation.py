"""How true the emulated links are."""

import tempfile
from itertools import count

import fedrig

SCRATCH, NUMBERS = tempfile.TemporaryDirectory(), count()


def run(**settings):
    return fedrig.run(out=f"{SCRATCH.name}/{next(NUMBERS)}", progress=False, **settings)


plain, delayed = (run(edges=1, rounds=40, **{"links.cloud.delay_ms": ms}) for ms in (0, 20))
added = (delayed.rounds.seconds.median() - plain.rounds.seconds.median()) / 2
print(f"A 20 ms link adds {1e3 * added:.1f} ms each way")

narrow = run(hidden=[256, 128], rounds=4, **{"links.cloud.down_mbps": 10})
sent = narrow.meters.query("node == 'cloud' and round == 2").bytes_sent.sum()
print(f"A 10 Mb/s interface carries {8e-6 * sent / narrow.rounds.seconds[1]:.2f} Mb/s to 4 edges")
