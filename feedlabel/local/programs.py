"""Java, Maven, Redis and Kafka's jars: from PATH where they will do, or fetched once into a cache."""

import asyncio
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import platformdirs
import rattler
from filelock import FileLock

from feedlabel.errors import ServerError
from feedlabel.terminal import step

_POM = Path(__file__).with_name("pom.xml")
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def java() -> Path:
    return _on_path("java", "-version", (17,)) or _from_conda_forge("openjdk", "21.*") / "java"


def redis_server() -> Path:
    found = _on_path("redis-server", "--version", (6, 2))
    return found or _from_conda_forge("redis-server", ">=7") / "redis-server"


def kafka_jars() -> Path:
    """The folder of jars that Maven resolves from pom.xml."""

    def resolve(folder: Path) -> None:
        maven = shutil.which("mvn") or _from_conda_forge("maven", "3.*") / "mvn"
        home = re.search(r"java\.home = (.+)", _output(java(), "-XshowSettings:properties", "-version"))
        shutil.copy(_POM, folder)
        with step("Fetching Apache Kafka with Maven (about 45 MB, once)"):
            done = subprocess.run(
                [maven, "-B", "-q", _COPY_JARS, "-DincludeScope=runtime", "-DoutputDirectory=."],
                cwd=folder,
                env=os.environ | ({"JAVA_HOME": home[1]} if home else {}),
                capture_output=True,
                text=True,
            )
        if done.returncode:
            raise ServerError(f"Maven could not fetch Kafka: {(done.stdout + done.stderr).strip()[:600]}")

    return _once(f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}", resolve)


def _on_path(name: str, version_flag: str, oldest: tuple[int, ...]) -> Path | None:
    if (found := shutil.which(name)) is None:
        return None
    version = re.search(r'(?:version "|v=)(\d+(?:\.\d+)*)', _output(found, version_flag))
    return Path(found) if version and tuple(map(int, version[1].split("."))) >= oldest else None


def _output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def _from_conda_forge(package: str, version: str) -> Path:
    """The `bin` folder of an environment that has the package."""

    async def solve_and_install(prefix: Path) -> None:
        host = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [f"{package} {version}"], virtual_packages=host)
        await rattler.install(records, prefix, show_progress=False)

    def install(prefix: Path) -> None:
        try:
            with step(f"Fetching {package} from conda-forge (once)"):
                asyncio.run(solve_and_install(prefix))
        except Exception as error:  # rattler's errors share no base class
            raise ServerError(f"Cannot fetch {package} ({error}). Install it, and put it on PATH.") from error

    return _once(package, install) / "bin"


def _once(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder in the cache, filled by the first process that needs it. An interrupted fill is done again."""
    folder = platformdirs.user_cache_path("feedlabel", ensure_exists=True) / name
    with FileLock(f"{folder}.lock"):
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / ".complete").touch()
    return folder
