"""Installs passlens in two new environments away from the checkout, and runs every command.

One gets the wheel, the extras and the lowest version of everything that pyproject.toml allows. The
main job is then driven in Chromium there, under a path prefix. The other is installed from a git
URL, with no extra, and as on Windows: without symlinks, and in a locale that is not UTF-8.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement

from passlens.app.cli import COMMANDS as COMMAND_NAMES

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("app", "runtime", "sample_models", "viz")
EXTRAS = ("onnxruntime", "dask", "hub", "text", "audio")
UV = (sys.executable, "-m", "uv", "--quiet")
COMMANDS = (
    "--help",
    "passes",
    "inspect sample:digits_cnn",
    "optimize sample:tiny_transformer -o models/small.onnx --level all --explain",
    "optimizers sample:three_input_sum --optimizer passlens --seconds 0.1",
    "run models/small.onnx -o outputs.npz",
    "bench sample:three_input_sum --seconds 0.1",
    "profile sample:digits_cnn",
    "edit sample:digits_cnn -o fixed.onnx --dim batch=1",
    "diff sample:digits_cnn sample:digits_cnn",
    "render sample:digits_cnn -o graph.png",
    "report sample:digits_cnn -o report.html",
    "check models --baselines baselines --update --no-verify",
    "check models --baselines baselines --no-verify",
    "reduce sample:three_input_sum --test 'python -S -c 1/0' -o reduced.onnx",
    "quantize sample:digits_cnn -o int8.onnx --calibration samples.zip --min-sqnr 30",
)
ON_THE_LOWEST = (
    "tests/browser/test_whole_job.py::test_load_step_edit_and_run",
    "tests/formats/test_hub.py",
    "tests/inputs",
)
AS_ON_WINDOWS = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "core.symlinks",
    "GIT_CONFIG_VALUE_0": "false",
    "LC_ALL": "C",
    "PYTHONCOERCECLOCALE": "0",
    "PYTHONUTF8": "0",
}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


class Installation:
    def __init__(self, folder, *requirements, **variables):
        self.folder = folder
        self.scripts = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        self.env = inherited | variables | {"PASSLENS_WORK_DIR": str(folder / "work")}
        run(*UV, "venv", "--python", sys.executable, folder / "env")
        install = (*UV, "pip", "install", "--python", folder / "env", *requirements)
        run(*install, cwd=folder, env=self.env)

    def check_commands(self):
        (self.folder / "models").mkdir()
        shutil.copy(ROOT / "sample_models" / "digits_cnn.samples.zip", self.folder / "samples.zip")
        alone = {"cwd": self.folder, "env": self.env | {"PATH": str(self.scripts)}}  # No Graphviz.
        for command in COMMANDS:
            run(self.scripts / "passlens", *shlex.split(command), **alone)
        command = [self.scripts / "passlens", "app", "--no-browser", "--base-path", "/a/b/"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **alone) as app:
            try:
                address = re.search(r"http://127\.0\.0\.1:\d+/a/b", app.stdout.readline())[0]
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).close()
            finally:
                app.send_signal(signal.SIGTERM if os.name == "nt" else signal.SIGINT)


def check_contents(wheel):
    tracked = run("git", "ls-files", *PACKAGES, cwd=ROOT).splitlines()
    with zipfile.ZipFile(wheel) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    if missing := [name for name in tracked if f"passlens/{name}" not in sizes]:
        sys.exit(f"The wheel lacks {missing}")
    if strays := [name for name in sizes if not name.startswith("passlens")]:
        sys.exit(f"The wheel would install {strays} outside its package")
    if sum(size for name, size in sizes.items() if "/sample_models/" in name) >= 2_000_000:
        sys.exit("The samples take 2 MB or more")


def lowest_versions():
    """Each lower bound as an exact pin, so one that another package overrules is an error."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = (line for extra in EXTRAS for line in project["optional-dependencies"][extra])
    for needed in map(Requirement, (*project["dependencies"], *extras)):
        (bound,) = (clause.version for clause in needed.specifier if clause.operator == ">=")
        if not needed.marker or needed.marker.evaluate():
            yield f"{needed.name}=={bound}"


def from_the_wheel(folder):
    run(*UV, "build", "--out-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    check_contents(wheel)
    tools = ("hypothesis", "playwright", "pytest")
    lowest = Installation(folder, f"{wheel}[{','.join(EXTRAS)}]", *lowest_versions(), *tools)
    lowest.check_commands()
    shutil.copytree(ROOT / "tests", folder / "tests")
    pytest = (lowest.scripts / "python", "-m", "pytest", "--import-mode=importlib", *ON_THE_LOWEST)
    run(*pytest, cwd=folder, env=lowest.env | {"STREAMLIT_SERVER_BASE_URL_PATH": "tools/passlens"})
    print(f"{wheel.name} holds every file, and works on the lowest versions.")


def from_git(folder):
    """The checkout itself may be shallow, which git cannot fetch from, or have changes."""
    git = ("git", "--git-dir", repository := folder / "passlens.git", "--work-tree", ROOT)
    author = ("-c", "user.name=check", "-c", "user.email=check@invalid")
    run("git", "init", "--bare", repository)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, *author, "commit", "--no-gpg-sign", "--message", "The working tree", cwd=ROOT)
    pinned = ("--constraint", (ROOT / "constraints.txt").as_uri())  # uv splits a path at spaces.
    Installation(folder, f"git+{repository.as_uri()}", *pinned, **AS_ON_WINDOWS).check_commands()
    print("From a git URL and with no extra, every command works.")


def main():
    if untried := set(COMMAND_NAMES) - {"app", *(command.split()[0] for command in COMMANDS)}:
        sys.exit(f"COMMANDS lacks {sorted(untried)}")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name,
        ThreadPoolExecutor() as pool,
    ):
        checks = (from_the_wheel, from_git)
        for task in [pool.submit(check, Path(tempfile.mkdtemp(dir=name))) for check in checks]:
            task.result()


if __name__ == "__main__":
    main()
