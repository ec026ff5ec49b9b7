import os
import tarfile
import zipfile

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

from tests.support.manual import ROOT

PACKAGES = {marker.parent.name for marker in ROOT.glob("*/__init__.py")} - {"benchmarks", "docgen", "tests"}


def build(builder, source, folder):
    (archive,) = builder(str(source)).build(directory=str(folder), versions=["standard"])
    return archive


def files_of_the_packages():
    for package in PACKAGES:
        for folder, folders, files in os.walk(ROOT / package):
            folders[:] = set(folders) - {"__pycache__", "chart"}
            yield from (os.path.relpath(f"{folder}/{file}", ROOT) for file in files if not file.startswith("."))


@pytest.mark.parametrize("origin", ["checkout", "sdist"])
def test_the_wheel_has_every_file_that_a_checkout_has(origin, tmp_path):
    source = ROOT
    if origin == "sdist":
        with tarfile.open(build(SdistBuilder, ROOT, tmp_path)) as sdist:
            sdist.extractall(tmp_path / "unpacked", filter="data")
        (source,) = (tmp_path / "unpacked").iterdir()

    with zipfile.ZipFile(build(WheelBuilder, source, tmp_path)) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}

    assert "manifests/base/kustomization.yaml" in packed
    assert packed == set(files_of_the_packages())
