"""Downloading the public data sets."""

import shutil
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from vad.core.errors import VadError
from vad.core.locks import create_temporary_directory, remove_abandoned_files
from vad.core.log import logger


@dataclass(frozen=True)
class Archive:
    url: str
    sha256: str
    directory_name: str  # of its one top-level directory


AVENUE_URL = "http://www.cse.cuhk.edu.hk/leojia/projects/detectabnormal"
ARCHIVES = {
    "ucsd": [
        Archive(
            "http://www.svcl.ucsd.edu/projects/anomaly/UCSD_Anomaly_Dataset.tar.gz",
            "2329af326951f5097fdd114c50e853957d3e569493a49d22fc082a9fd791915b",
            "UCSD_Anomaly_Dataset.v1p2",
        )
    ],
    "avenue": [
        Archive(
            f"{AVENUE_URL}/Avenue_Dataset.zip",
            "fc9cb8432a11ca79c18aa180c72524011411b69d3b0ff27c8816e41c0de61531",
            "Avenue Dataset",
        ),
        Archive(
            f"{AVENUE_URL}/ground_truth_demo.zip",
            "60fec1728ec8f73a58aad3aeb5729d70a805a47e0b8eb4bf91ab67ef06386d77",
            "ground_truth_demo",
        ),
    ],
}


def _fetch_archive(archive: Archive, directory: Path) -> None:
    import pooch

    try:
        archive_path = pooch.retrieve(archive.url, f"sha256:{archive.sha256}", path=directory.absolute())
    except ValueError:
        raise VadError(f"{archive.url} does not have the expected SHA-256, so it was discarded") from None
    except OSError as error:
        raise VadError(f"cannot download {archive.url}: {error}") from None
    try:
        if zipfile.is_zipfile(archive_path):
            shutil.unpack_archive(archive_path, directory, "zip")
        else:
            shutil.unpack_archive(archive_path, directory, "tar", filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, shutil.ReadError) as error:
        raise VadError(f"{archive.url} cannot be unpacked safely: {error}") from None
    if not (directory / archive.directory_name).is_dir():
        raise VadError(f"{archive.url} does not contain the directory {archive.directory_name}")


def download_archives(archives: list[Archive], output_directory: Path) -> None:
    """An archive whose directory already exists is skipped."""
    output_directory.mkdir(parents=True, exist_ok=True)
    remove_abandoned_files(output_directory)
    for archive in archives:
        target = output_directory / archive.directory_name
        if target.exists():
            logger.info(f"{target} already exists")
            continue
        with create_temporary_directory(output_directory) as temporary_directory:
            _fetch_archive(archive, temporary_directory)
            (temporary_directory / archive.directory_name).rename(target)
        logger.info(f"unpacked {target}")
