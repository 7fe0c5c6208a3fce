"""Build the package from the metadata in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
parser = ConfigParser()
parser.read(HERE / "settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]

# The export writes only Python files, so these folders go into the package from where they are.
SHIPPED = {"ll_pretrain.experiments": "nbs/experiments", "ll_pretrain.reports.templates": "nbs/reports/templates"}

setup(
    name=settings["lib_name"],
    version=settings["version"],
    description=settings["description"],
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author=settings["author"],
    license_expression=settings["license"],
    keywords=settings["keywords"].split(),
    python_requires=f">={settings['min_python']}",
    install_requires=settings["requirements"].split(),
    extras_require={
        key.removeprefix("extra_"): value.split() for key, value in settings.items() if key.startswith("extra_")
    },
    entry_points={"console_scripts": settings["console_scripts"].split()},
    packages=[*find_packages(include=["ll_pretrain*"]), *SHIPPED],
    package_dir=SHIPPED,
    package_data={"ll_pretrain.experiments": ["*.ipynb"], "ll_pretrain.reports.templates": ["*.html", "*.css"]},
)
