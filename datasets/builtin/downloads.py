"""The image sets that are fetched on first use, and kept in the user's cache folder."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedrig.cache import cache_folder
from fedrig.datasets.arrays.files import read_arrays
from fedrig.datasets.arrays.named import Arrays
from fedrig.errors import BadInput


class _DownloadBar:
    """A progress bar, with the members that pooch calls. It appears when the first bytes come."""

    def __init__(self, name: str) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self.total, self._progress = 0, Progress(console=Console(stderr=True))
        self._task = self._progress.add_task(f"Downloading {name}")

    def update(self, size: int) -> None:
        self._progress.start()
        self._progress.update(self._task, total=self.total or None, advance=size)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()


@dataclass(frozen=True)
class Download:
    """An .npz file, with its address and checksum, and the names of its classes if it has any."""

    name: str
    url: str
    checksum: str
    classes: str = ""  # in the order of their numbers, with commas between

    def arrays(self) -> Arrays:
        """Fetches the file unless it is there already, and reads it."""
        arrays = read_arrays(self._fetched()) or {}
        names = np.array(self.classes.split(", "))
        return {
            key: names[array] if self.classes and key.endswith("_labels") else array
            for key, array in arrays.items()
        }

    def _fetched(self) -> Path:
        import pooch

        path = cache_folder() / "data" / f"{self.name}.npz"
        pooch.get_logger().setLevel("WARNING")
        try:
            with closing(_DownloadBar(self.name)) as bar:
                fetch = pooch.HTTPDownloader(progressbar=bar, timeout=30)
                pooch.retrieve(self.url, self.checksum, path.name, path.parent, downloader=fetch)
            return path
        except ValueError:
            why = "what came has the wrong checksum"
        except OSError as error:  # which the errors of requests are too
            why = f"{type(error).__name__}"
        other = (
            " The file that is there now is another; to use it, give its path to --data."
            if path.exists()
            else ""
        )
        raise BadInput(
            f"Cannot download {self.name} ({why}). Fetch {self.url} in another way, and put it at "
            f"{path}.{other}"
        )


def _medmnist(name: str, md5: str, classes: str = "") -> Download:
    url = f"https://zenodo.org/records/10519652/files/{name}.npz?download=1"
    return Download(name, url, f"md5:{md5}", classes)


DOWNLOADS = [
    Download(
        "mnist",
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz",
        "sha256:731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1",
    ),
    _medmnist(
        "pathmnist",
        "a8b06965200029087d5bd730944a56c1",
        "adipose, background, debris, lymphocytes, mucus, smooth muscle, normal colon mucosa, "
        "cancer-associated stroma, colorectal adenocarcinoma epithelium",
    ),
    _medmnist(
        "dermamnist",
        "0744692d530f8e62ec473284d019b0c7",
        "actinic keratoses and intraepithelial carcinoma, basal cell carcinoma, benign "
        "keratosis-like lesions, dermatofibroma, melanoma, melanocytic nevi, vascular lesions",
    ),
    _medmnist(
        "octmnist",
        "c68d92d5b585d8d81f7112f81e2d0842",
        "choroidal neovascularization, diabetic macular edema, drusen, normal",
    ),
    _medmnist("pneumoniamnist", "28209eda62fecd6e6a2d98b1501bb15f", "normal, pneumonia"),
    _medmnist("retinamnist", "bd4c0672f1bba3e3a89f0e4e876791e4"),
    _medmnist("breastmnist", "750601b1f35ba3300ea97c75c52ff8f6", "malignant, normal or benign"),
    _medmnist(
        "bloodmnist",
        "7053d0359d879ad8a5505303e11de1dc",
        "basophil, eosinophil, erythroblast, immature granulocytes, lymphocyte, monocyte, "
        "neutrophil, platelet",
    ),
    _medmnist(
        "tissuemnist",
        "ebe78ee8b05294063de985d821c1c34b",
        "Collecting Duct or Connecting Tubule, Distal Convoluted Tubule, Glomerular endothelial"
        " cells, Interstitial endothelial cells, Leukocytes, Podocytes, Proximal Tubule "
        "Segments, Thick Ascending Limb",
    ),
    _medmnist(
        "organamnist",
        "68e3f8846a6bd62f0c9bf841c0d9eacc",
        "bladder, femur-left, femur-right, heart, kidney-left, kidney-right, liver, lung-left, "
        "lung-right, pancreas, spleen",
    ),
    _medmnist(
        "organcmnist",
        "b9ceb9546e10131b32923c5bbeaea2b1",
        "bladder, femur-left, femur-right, heart, kidney-left, kidney-right, liver, lung-left, "
        "lung-right, pancreas, spleen",
    ),
    _medmnist(
        "organsmnist",
        "9ab87b696fb54e2a387ebe992d6ed5f1",
        "bladder, femur-left, femur-right, heart, kidney-left, kidney-right, liver, lung-left, "
        "lung-right, pancreas, spleen",
    ),
    _medmnist(
        "organmnist3d",
        "a0c5a1ff56af4f155c46d46fbb45a2fe",
        "liver, kidney-right, kidney-left, femur-right, femur-left, bladder, heart, lung-right,"
        " lung-left, spleen, pancreas",
    ),
    _medmnist("nodulemnist3d", "8755a7e9e05a4d9ce80a24c3e7a256f3", "benign, malignant"),
    _medmnist("adrenalmnist3d", "bbd3c5a5576322bc4cdfea780653b1ce", "normal, hyperplasia"),
    _medmnist(
        "fracturemnist3d",
        "6aa7b0143a6b42da40027a9dda61302f",
        "buckle rib fracture, nondisplaced rib fracture, displaced rib fracture",
    ),
    _medmnist("vesselmnist3d", "b41fd4f7e7e2feedddb201585ecafa1b", "vessel, aneurysm"),
    _medmnist(
        "synapsemnist3d",
        "1235b78a3cd6280881dd7850a78eadb6",
        "inhibitory synapse, excitatory synapse",
    ),
]
