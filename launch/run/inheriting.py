"""Loading an experiment whose `init` names a run, from which it takes what is left open."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from fedrig.coordinator.setup.agreement import SiteProfiles
from fedrig.datasets.earlier_split import EarlierSplit
from fedrig.datasets.reading.options import SERIES_KEYS
from fedrig.datasets.sources import image_size_for
from fedrig.errors import BadInput
from fedrig.launch.forkserver import calls
from fedrig.launch.forkserver.offload import offload
from fedrig.launch.run import loading, planning
from fedrig.launch.run.stored import Run
from fedrig.launch.run.warm_start import StartingPoint
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.config.schema import INIT_FILE, OWN_DATA, Experiment

_OF_MODEL = {
    "model",
    "hidden",
    "dropout",
    "batch_norm",
    "pooling",
    "one_step",
    "column_groups",
    "layout",
    "scaling",
}
_OF_TARGET = {"target", "task", "event", "bins", "positive", "image_size", *SERIES_KEYS}
_OF_OWN_SPLIT = {"seed", "test_fraction", "copies", "validation"}  # each site draws its split again


def load(file: Path | None, *overrides: Mapping[str, Any]) -> Experiment:
    """As `loading.load`. With `init`, the model and the data are by default that run's."""
    layers = [
        {**each, "init": each["init"].folder} if isinstance(each.get("init"), Run) else each
        for each in overrides
    ]
    given = loading.load(file, *layers)
    if not given.init or "init" in given.files:
        return given
    run = Run(given.init)
    old, chosen = run.settings, given.model_fields_set
    keys = _OF_TARGET if "data" in chosen else planning.TABLE_KEYS
    if old.data == OWN_DATA:
        keys = keys | _OF_OWN_SPLIT
    if "model" not in chosen or given.model == old.model:
        keys = keys | _OF_MODEL
    old = old.model_copy(update={"image_size": image_size_for(run.encoding.form.shape)})
    settings = loading.load(file, old.model_dump(include=keys - chosen, exclude_none=True), *layers)
    content = _starting_point(run.folder, run.model_file("model").stat().st_mtime_ns)
    frozen = FrozenFile(path=run.folder / INIT_FILE, contents={INIT_FILE: content})
    return settings.with_files({**settings.files, "init": frozen})


@lru_cache(maxsize=1)  # a study asks for each of its variants
def _starting_point(folder: Path, saved_at: int) -> bytes:
    """The run's split is worked out again from its data and settings."""
    run = Run(folder)
    if run.is_site_folder:
        raise BadInput(f"{folder} is one site's folder. Give --init the coordinator's.")
    old, encoding, plan = run.settings, run.encoding, None
    if old.data != OWN_DATA:
        try:
            if not (plan := planning.plan_again(old, run.typed_result.data_sha256)):
                raise BadInput(f"{old.data} has changed since.")
        except BadInput as error:
            raise BadInput(
                f"--init needs that run's data, to know its test rows. {error}"
            ) from None
    before = StartingPoint.of(old)
    return StartingPoint(
        offload(calls.read_weights, old, encoding, run.model_file("model")),
        encoding,
        EarlierSplit.of(
            plan.table if plan else None,
            plan.split if plan else None,
            encoding,
            before.earlier if before else None,
        ),
        (before.profiles if before else {}) | SiteProfiles.in_folder(folder),
    ).as_bytes()
