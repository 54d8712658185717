"""Making rows with differential privacy: noisy histograms for the columns, a private GAN for how
they go together.

Nothing here looks at the real rows without noise. So, unlike `synthesiser.py`, it cannot stop
training when it is closest to them, keep their rules, or redraw a copy of one.
"""

from collections.abc import Sequence

import numpy as np

from fedrig.datasets.private.patients import one_row_each
from fedrig.datasets.private.stand_in import ColumnBins, cell_counts, stand_in
from fedrig.datasets.synthetic.counts import Counts
from fedrig.datasets.synthetic.transform import TableTransform
from fedrig.datasets.tabular.encoding import People
from fedrig.datasets.tabular.table import Column, Rows
from fedrig.node.engine.private.gan import PrivateGan
from fedrig.protocols.messages.privacy import PrivacyPlan
from fedrig.protocols.privacy.noise import KeyStream


def private_rows(
    columns: Sequence[Column],
    real: Rows,
    patients: People,
    plan: PrivacyPlan,
    counts: Counts,
    stream: KeyStream,
) -> Rows:
    """So many rows of each class. `real` is in these `columns`, whose categories are public."""
    assert plan.gan
    random = stream.generator()
    real = real.take(one_row_each(patients, len(real), random))
    bins = [
        ColumnBins(len(column.categories) if column.kind == "category" else None, *ends)
        for column, ends in zip(columns, plan.gan.ranges, strict=True)
    ]
    noise = plan.gan.histogram_noise * len(bins) ** 0.5
    noisy = [
        np.rint(exact + noise * stream.normal(exact.size).reshape(exact.shape))
        for exact in cell_counts(bins, real, len(counts))
    ]
    # From here on the generator's own draws show in the rows, so it is not the one that sampled.
    sizes, random = np.maximum(plan.classes, 1.0), stream.generator()
    public = stand_in(bins, noisy, sizes, noise, random)
    latent = TableTransform(columns, public.values, public.labels)
    gan = PrivateGan(latent.blocks, len(counts), len(public), len(real))
    generator = gan.trained(
        (latent.encoded(random), public.labels),
        (latent.placed(real.values, stream.generator()), real.labels),
        plan.gan.patients,
        plan.gan.moment_noise,
        plan.spent.gan,
        stream,
    )
    parts = [
        latent.decoded(gan.sample(generator, label, count, random), label, random)[:count]
        for label, count in enumerate(counts.tolist())
        if count
    ]
    labels = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return Rows(np.concatenate([public.values[:0], *parts]), labels)
