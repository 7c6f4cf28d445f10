import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, assert_one_clear_error
from uv import find_uv_bin

MAPPED = ("producer", "schemas", "training", "worker")


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def tracked():
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    done = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        pytest.skip("not a git checkout")
    return [name for name in done.stdout.splitlines() if (ROOT / name).exists()]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, tracked):
    folder = tmp_path_factory.mktemp("wheel")
    for name in tracked:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    uv("build", "--wheel", "--python", sys.executable, folder)
    return next((folder / "dist").glob("*.whl"))


def test_the_wheel_holds_every_source_file_under_one_import_name(wheel, tracked):
    expected = {name for name in tracked if name.startswith("feedlabel/") and not (ROOT / name).is_symlink()}
    expected |= {f"feedlabel/{name}" for name in tracked if name.split("/")[0] in MAPPED}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_the_starters_stay_under_15_mb():
    assert 0 < sum(path.stat().st_size for path in ROOT.glob("feedlabel/model/starters/*/*")) < 15_000_000


def test_the_base_install_produces_and_names_the_extras_that_it_lacks(tmp_path, wheel, stack):
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", "--constraint", ROOT / "constraints.txt", wheel)
    (tmp_path / "a.csv").write_text("text,label\nhello,a\n")

    def installed(*arguments):
        command = [tmp_path / "env/bin/feedlabel", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "acknowledged 1 " in installed("produce", "a.csv", "--kafka", stack.settings.kafka).stderr
    assert_one_clear_error(installed("classify", "a.csv"), "'model' extra")
    assert_one_clear_error(installed("worker"), "'model' extra")
    assert_one_clear_error(installed("train", "fit", "a.csv", "--out", "b"), "'model' extra")
    (tmp_path / "a.parquet").write_bytes(b"PAR1\x15")
    assert_one_clear_error(installed("produce", "a.parquet"), "'parquet' extra")
    assert_one_clear_error(installed("stack"), "'local' extra")
    assert_one_clear_error(installed("run", "a.csv"), "'all' extra")
