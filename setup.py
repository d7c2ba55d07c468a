"""Finds the packages. All the other settings are in setup.cfg."""

from setuptools import find_packages, setup

# These top-level folders install inside dxonnx. Its symlinks to them exist only in some checkouts.
MOUNTED = ("cli", "converters", "sample_models")

folders = {"dxonnx": "dxonnx"} | {f"dxonnx.{name}": name for name in MOUNTED}
inner = {f"{package}.{name}" for package, folder in folders.items() for name in find_packages(folder)}
setup(package_dir=folders, packages=sorted({*folders, *inner}))
