"""Builds the wheel, installs it alone in a new environment, and tries it away from the checkout."""

import re
import signal
import subprocess
import sys
import tempfile
import urllib.request
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("app", "runtime", "sample_models", "viz")
COMMANDS = (
    "--help",
    "passes",
    "inspect sample:digits_cnn",
    "optimize sample:tiny_transformer -o models/small.onnx --level all",
    "run models/small.onnx -o outputs.npz",
    "bench sample:three_input_sum --seconds 0.5",
    "profile sample:digits_cnn",
    "optimize sample:tiny_transformer -o old.onnx --opset 13",
    "edit sample:digits_cnn -o fixed.onnx --dim batch=1",
    "diff sample:digits_cnn sample:digits_cnn",
    "render sample:digits_cnn -o graph.png",
    "report sample:digits_cnn -o report.html",
    "check models --baselines baselines --update",
    "check models --baselines baselines",
)


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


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


def check_app(passlens, **options):
    command = [passlens, "app", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as app:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", app.stdout.readline())[0]
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).close()
        finally:
            app.send_signal(signal.SIGINT)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
        (wheel,) = folder.glob("*.whl")
        check_contents(wheel)

        venv.create(folder / "env", with_pip=True)
        scripts = folder / "env" / "bin"
        run(scripts / "pip", "install", "--constraint", ROOT / "constraints.txt", wheel)
        (folder / "models").mkdir()
        alone = {"cwd": folder, "env": {"PATH": str(scripts), "HOME": name}}  # No system Graphviz.
        for command in COMMANDS:
            run(scripts / "passlens", *command.split(), **alone)
        check_app(scripts / "passlens", **alone)
    print(f"{wheel.name} holds every file, and its commands and app work.")


if __name__ == "__main__":
    main()
